"""`python -m ascend_ops check`: the operator table on every device present."""

import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np
import torch

from ascend_ops import __version__, npu
from ascend_ops.testing.suite import checks
from ascend_ops.testing.table import Row


def check(rows: Sequence[Row], modes: Sequence[str]) -> bool:
    """Prints what ran and what failed, and returns whether every check passed."""
    print(
        f"ascend_ops {__version__}, torch {torch.__version__}, numpy {np.__version__}, "
        f"Python {platform.python_version()} on {platform.machine()}"
    )
    failures = sum(_check_device(rows, device, modes) for device in _devices())
    print(f"\n{failures} calls FAILED" if failures else "\nAll calls agree with NumPy.")
    return not failures


def _devices() -> Iterator[torch.device]:
    yield torch.device("cpu")
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        for index in range(torch.accelerator.device_count()):
            yield torch.device(accelerator.type, index)


def _check_device(rows: Sequence[Row], device: torch.device, modes: Sequence[str]) -> int:
    if device.type == "npu":
        print(f"\n{device}, torch_npu {version('torch_npu')}: {npu.describe()}\n")
    else:
        print(f"\n{device}")
    return sum(_check_row(row, device, modes) for row in rows)


def _check_row(row: Row, device: torch.device, modes: Sequence[str]) -> int:
    count, failures = 0, []
    served: Counter[str] = Counter()
    for check in checks(row, devices=[device], modes=modes):
        outcome = check.run()
        count += len(check.calls())
        failures += [
            f"    FAILED {call} ({check}): {type(error).__name__}: {error}"
            for call, error in outcome.failures
        ]
        if check.kernel and check.mode != "bad_calls":
            served[check.kernel] += outcome.served
    kernels = ", ".join(f"{kernel} served {calls}" for kernel, calls in served.items())
    print(f"  {row.name:<16} {max(count - len(failures), 0)}/{count} passed  {kernels}".rstrip())
    print(*failures, sep="\n", end="\n" if failures else "")
    return len(failures)
