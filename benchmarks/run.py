"""Measures ascend_ops beside its peers, and prints Markdown tables. `make bench` runs this."""

import argparse
import platform
import re
import warnings
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import suites
import torch
from chart import Result, draw
from interfaces import INTERFACES
from measure import OURS, Case, Contender, peak_bytes, time_interleaved

from ascend_ops.library import cpu

MOST_GROWTH = 12  # the factor by which time and memory may grow for ten times the work
LIBRARIES = ("torch", "torchvision", "onnxruntime", "openvino")
SECTIONS = (
    "headline",
    "tiny",
    "calls",
    "cliffs",
    "interfaces",
    "one-thread",
    "growth",
    "detector",
    "static",
    "onnx",
    "onnx-nms",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--operators", nargs="+", choices=suites.FILES, default=suites.FILES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--match", default="", help="a pattern for 'operator case'")
    parser.add_argument("--kernel", choices=cpu.WIDTHS, default=cpu.kernel_name())
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chart", type=Path, default=Path("build/speed.svg"))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "ComplexHalf support is experimental")

    def chosen(cases: Iterable[Case]) -> Iterator[Case]:
        return (c for c in cases if re.search(options.match, f"{c.operator} {c.name}"))

    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"{platform.machine()}, {options.kernel}, {options.threads} threads; {libraries}")
    with cpu.use_cpu_kernel(options.kernel):
        for section in options.sections:
            torch.manual_seed(0)
            torch.set_num_threads(1 if section == "one-thread" else options.threads)
            print(f"\n## {section}\n")
            if section == "growth":
                report_growth(*(chosen(suites.growth(options.operators, n)) for n in (1, 10)))
                continue
            if section == "interfaces":
                report(chosen(suites.interfaces(options.operators, options.interfaces)))
                continue
            results = report(chosen(getattr(suites, section.replace("-", "_"))(options.operators)))
            if section == "headline" and results:
                draw(results, options.chart)
                print(f"\nChart: {options.chart}")


def report(cases: Iterable[Case]) -> list[Result]:
    print_header(
        "Operator",
        "Case",
        "Ours, ms",
        "Peers, ms",
        "Over the fastest",
        "Yardsticks",
        "Peak MiB: ours / peer",
        "Target",
    )
    results = []
    for case in cases:
        check_agreement(case)
        timings = time_interleaved({OURS: case.ours, **case.peers, **case.yardsticks})
        seconds = {name: timing.median for name, timing in timings.items()}
        peer = min(case.peers, key=seconds.__getitem__)
        speed = {name: time / seconds[OURS] for name, time in seconds.items()}
        speed["peer"] = speed[peer]
        missed = [f"{low:.2g}x {name}" for name, low in case.targets.items() if speed[name] < low]
        if case.must_win and seconds[OURS] > seconds[peer] + case.allowance:
            missed.append(f"peer + {case.allowance * 1e6:.0f} µs")
        print_row(
            case.operator,
            case.name,
            f"{milliseconds(seconds[OURS])} ±{timings[OURS].spread / 2:.0%}",
            ", ".join(f"{name} {milliseconds(seconds[name])}" for name in case.peers),
            f"{speed['peer']:.1f}x {peer}",
            ", ".join(f"{speed[name]:.2f}x {name}" for name in case.yardsticks),
            f"{peak_bytes(case.ours) / 2**20:.0f} / {peak_bytes(case.peers[peer]) / 2**20:.0f}",
            f"MISSED {', '.join(missed)}" if missed else "met" if case.must_win else "none",
        )
        results.append(Result(f"{case.operator}, {case.name}", seconds, peer))
    return results


def report_growth(usual: Iterable[Case], tenfold: Iterable[Case]) -> None:
    print_header("Operator", "Ten times the", "Time, ms", "Peak MiB", "Target")
    for small, large in zip(usual, tenfold, strict=True):
        timings = time_interleaved({"small": small.ours, "large": large.ours})
        before, after = timings["small"].median, timings["large"].median
        low, high = peak_bytes(small.ours) / 2**20, peak_bytes(large.ours) / 2**20
        grew = max(after / before, high / max(low, 1))  # under a MiB is noise
        print_row(
            small.operator,
            small.name,
            f"{milliseconds(before)} to {milliseconds(after)} ({after / before:.1f}x)",
            f"{low:.0f} to {high:.0f}",
            "met" if grew <= MOST_GROWTH else f"MISSED {MOST_GROWTH}x",
        )


def check_agreement(case: Case) -> None:
    def tensors(result: Any) -> list[torch.Tensor]:
        return list(map(torch.as_tensor, result if isinstance(result, tuple) else [result]))

    def results_of(peer: Contender) -> list[torch.Tensor]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1 if case.is_peer_racy else threads)
        results = tensors(peer())
        torch.set_num_threads(threads)
        return results

    ours = tensors(case.ours())
    rounding = 0.02 if case.tolerance and ours[0].element_size() == 2 else case.tolerance
    for name, peer in case.peers.items():
        label = f"{case.operator}, {case.name}, against {name}"
        if name in case.may_differ:
            share = (ours[0] != results_of(peer)[0]).float().mean()
            assert share <= case.may_differ[name], f"{label}: {share:.2%} of the values differ"
            continue
        torch.testing.assert_close(
            ours,
            results_of(peer),
            rtol=rounding,
            atol=rounding,
            equal_nan=True,
            msg=lambda text, label=label: f"{label}: {text}",
        )
    for yardstick in case.yardsticks.values():
        yardstick()  # compiles


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


if __name__ == "__main__":
    main()
