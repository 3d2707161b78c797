"""Estimates the time of each fused route on the A2. No card is involved.

Run it under `ascend-emulate`, as `make bench` does. A call's time is that of all its launches.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from npu_cases import ROWS, backward_of, cases, other_sizes

import ascend_emulator
import ascend_ops
from ascend_emulator.estimate import COSTS, estimating
from ascend_ops.library.nested import tensors_in
from ascend_ops.testing import Call, Row
from ascend_ops.testing.suite import kernels_of

Launch = dict[str, Any]

# An aclnn call's code is closed. It counts as a launch and a transposing copy of its bytes, at the
# speed that hicann/cann-bench measured for one.
ACLNN_LAUNCH_US, ACLNN_BYTES_PER_US = 2, 0.8e6
# CANN's own ROIAlign on a 910B2, from tasks/metadata/910b2.json of hicann/cann-bench at bc7fa5c:
# the feature map, the count of boxes, the bins, and the measured microseconds.
CANN_ROI_ALIGN = [
    ((2, 256, 128, 128), 128, 14, 904),
    ((2, 251, 63, 65), 100, 7, 186),
    ((2, 257, 65, 65), 97, 7, 173),
]
# Their kernels make the indices and counts for later launches, so every block must run.
NOT_SAMPLED = "voxelize", "padded_voxelize", "scatter_rows", "bev_pool", "sparse_conv3d"


def cann_cases() -> Iterator[tuple[Row, Call]]:
    torch.manual_seed(0)
    for shape, count, bins, measured in CANN_ROI_ALIGN:
        # As there, every coordinate lies between -1 and 1.
        boxes = torch.cat([torch.randint(shape[0], (count, 1)), torch.rand(count, 4) * 2 - 1], 1)
        name = f"{'x'.join(map(str, shape))}, NCHW (CANN measured {measured} µs)"
        yield ROWS["roi_align"], Call(name, torch.randn(shape), boxes, bins, 1 / 16, 2)


def chosen_runs(choices: list[str]) -> Iterator[tuple[str, Callable[[], Any], int]]:
    """A name, what to run, and the bytes that it cannot avoid reading."""

    def is_chosen(name: str) -> bool:
        return not choices or any(all(word in name for word in each.split()) for each in choices)

    for row, call in itertools.chain(cases(), cann_cases(), other_sizes()):
        if "fused" not in kernels_of(row, "npu"):
            continue
        if is_chosen(name := f"`{row}` {call}, forward"):
            yield name, partial(row.run, call.to("npu")), sum(each.nbytes for each in call.tensors)
        name = f"`{row}` {call}, backward"
        if "CANN" not in name and is_chosen(name) and (found := backward_of(row, call.to("npu"))):
            yield name, *found


def microseconds(launch: Launch) -> list[float]:
    """Under the usual, the kind and the harsh costs."""
    if "kernel" in launch:
        fields = "estimated_us", "estimated_kind_us", "estimated_harsh_us"
        return [launch.get(field, float("nan")) for field in fields]
    moved = launch["read"] + launch["written"] if "read" in launch else 2 * launch["bytes"]
    return [ACLNN_LAUNCH_US + moved / ACLNN_BYTES_PER_US] * 3


def shares(busy: dict[str, float]) -> str:
    names = "scalar", "vector", "load", "store", "waiting"
    return ", ".join(f"{name} {busy[name]:.0%}" for name in names if busy[name] >= 0.005)


def standing(launch: Launch) -> str:
    """Whether a kernel is tuned: near its floor, or busy with long vector operations."""
    counts, times = launch["instructions"], launch["estimated_us"] / max(launch["floor_us"], 1e-3)
    is_busy = launch["busy"]["vector"] >= 0.7 and counts["repeats"] >= 8 * counts["vector"]
    return f"{times:,.1f} times its floor; {'tuned' if is_busy or times <= 3 else 'not tuned'}"


def describe(launch: Launch, with_lines: bool) -> Iterator[str]:
    name = launch.get("kernel", launch["call"])
    if "kernel" in launch and "not_estimated" in launch:
        yield f"  {name}: {launch['not_estimated']}"
        return
    yield f"  {name}: {microseconds(launch)[0]:,.1f} µs"
    if "kernel" not in launch:
        return
    counts = launch["instructions"]
    yield f"    bound by {launch['bound_by']}; {shares(launch['busy'])}; {standing(launch)}"
    yield (
        f"    balance {launch['balance']:.2f}; buffer {launch['buffer'] / 1024:.0f} KiB; "
        f"{counts['repeats'] / max(counts['vector'], 1):.1f} repeats an operation"
    )
    yield "    " + ", ".join(f"{name} {count:,}" for name, count in counts.items())
    for line in launch["lines"] if with_lines else []:
        yield f"      {line['line']}: {shares(line['busy'])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("choices", nargs="*", help='words of a case, such as "roi_pool forward"')
    parser.add_argument("--launches", action="store_true", help="describe each launch")
    parser.add_argument("--lines", action="store_true", help="and its costliest source lines")
    parser.add_argument(
        "--sample",
        type=int,
        default=0,
        metavar="N",
        help=f"run only N blocks of each kernel, except for {', '.join(NOT_SAMPLED)}: "
        "quick, but wrong if one reads another's result",
    )
    arguments = parser.parse_args()

    print(f"\nEmulated {torch.npu.get_device_name()}: estimates in µs, not timings\n")
    print("| Call | Estimate | Kind | Harsh | Floor | Launches | Bound by | Emulated in, s |")
    print("|---|--:|--:|--:|--:|--:|---|--:|")
    with ascend_ops.npu.use_route("fused"):
        for name, run, given in chosen_runs(arguments.choices):
            blocks = 0 if name.split("`")[1] in NOT_SAMPLED else arguments.sample
            start = time.process_time()
            with estimating(sampled_blocks=blocks), ascend_emulator.record() as calls:
                results = run()
            seconds = time.process_time() - start
            launches = [call for call in calls if "read" in call or call.get("kind") == "d2d"]
            sums = map(sum, zip(*map(microseconds, launches), strict=True))
            least = given + sum(result.nbytes for result in tensors_in(list(results)))
            longest = max(launches, key=lambda launch: microseconds(launch)[0])
            cells = [
                name,
                *(f"{each:,.0f}" for each in sums),
                f"{least / COSTS['memory_bytes_per_us'].usual:,.1f}",
                len(launches),
                longest.get("bound_by", longest["call"]),
                f"{seconds:.0f}",
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            for launch in launches if arguments.launches or arguments.lines else []:
                print(*describe(launch, arguments.lines), sep="\n", flush=True)


if __name__ == "__main__":
    main()
