"""Counts each operator's launches, transfers and scratch memory on the emulated chips.

The counts come from the emulator's trace. They are not timings, and no card is involved.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

import ascend_emulator

MIB = 2**20


def cases() -> Iterator[tuple[str, Callable[[], object]]]:
    # Not at the top: beside torch_npu, torch imports only under the emulator.
    import torch
    from inputs import ROI, proposals, roi_inputs

    import ascend_ops

    torch.manual_seed(0)
    x = torch.randn(8192, 768).npu()
    yield "reshape, view", partial(ascend_ops.reshape, x, [-1])
    yield "reshape, copy", partial(ascend_ops.reshape, x.T, [-1])
    yield "complex", partial(ascend_ops.complex, x, x)
    yield "var_mean", partial(ascend_ops.var_mean, x, 1)
    for case in ("vgg", "fpn"):
        map, rois, scale = roi_inputs(*ROI[case])
        map, rois = map.npu().requires_grad_(), rois.npu()
        for function, sampling in (ascend_ops.roi_pool, ()), (ascend_ops.roi_align, (2,)):
            name, arguments = f"{function.__name__} {case}", (rois, 7, scale, *sampling)
            yield name, partial(function, map.detach(), *arguments)
            pooled = function(map, *arguments)
            yield f"{name}, backward", partial(torch.autograd.grad, pooled, map, pooled)
    candidates = proposals(6000).npu()
    yield "nms, 6000 boxes", partial(ascend_ops.nms, candidates, torch.rand(6000).npu(), 0.7)


def all_cases() -> Iterator[tuple[str, Callable[[], object]]]:
    """Those above, and the first example of any operator that has none there."""
    from ascend_ops.testing import TABLE

    counted = set()
    for name, run in cases():
        counted.add(name.split()[0].rstrip(","))
        yield name, run
    for row in TABLE:
        if row.name not in counted:
            example = next(iter(row.examples()))
            yield f"{row}, a small example", partial(row.run, example.to("npu"))


def report() -> None:
    import torch

    print(f"\nEmulated {torch.npu.get_device_name()}: counts, not timings\n")
    print("| Call | Launches | Read and written | To host | To device | Scratch |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, run in all_cases():
        torch.npu.reset_peak_memory_stats()
        with ascend_emulator.record() as calls:
            result = run()
        scratch = torch.npu.max_memory_allocated() - torch.npu.memory_allocated()
        del result
        launches = [call["read"] + call["written"] for call in calls if "read" in call]
        to_host, to_device = (
            sum(call["bytes"] for call in calls if call.get("kind") == kind)
            for kind in ("d2h", "h2d")
        )
        print(
            f"| {name} | {len(launches)} | {sum(launches) / MIB:,.0f} MiB | {to_host:,} B "
            f"| {to_device:,} B | {scratch / MIB:.0f} MiB |"
        )


if __name__ == "__main__":
    if ascend_emulator.is_active():
        report()
    else:
        for chip in ("a2", "950"):
            emulate = [sys.executable, "-m", "ascend_emulator", "--chip", chip]
            subprocess.run([*emulate, sys.executable, __file__], check=True)
