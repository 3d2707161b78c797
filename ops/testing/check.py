"""`python -m ascend_ops check`: the operator table on every device present."""

import platform
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version

import numpy as np
import torch

from ascend_ops import _cpu, npu
from ascend_ops.testing.rows import TABLE
from ascend_ops.testing.table import BadCall, Call, Row
from ascend_ops.testing.verify import verify_bad_call, verify_sample


def check() -> bool:
    """Prints what ran and what failed, and returns whether all passed."""
    print(
        f"ascend_ops {version('ascend_ops')}, torch {torch.__version__}, numpy {np.__version__}, "
        f"Python {platform.python_version()} on {platform.machine()}"
    )
    failures = sum(_check_device(device) for device in _devices())
    print(f"\n{failures} calls FAILED" if failures else "\nAll calls agree with NumPy.")
    return not failures


def _devices() -> Iterator[torch.device]:
    yield torch.device("cpu")
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        for index in range(torch.accelerator.device_count()):
            yield torch.device(accelerator.type, index)


def _check_device(device: torch.device) -> int:
    if device.type == "npu":
        found = npu.describe()
        print(f"\n{device}, torch_npu {version('torch_npu')}: {str(found).splitlines()[0]}")
        return sum(_check_row(row, device, found.routes[row.name]) for row in TABLE)
    print(f"\n{device}")
    kernel = _cpu.kernel_name() if device.type == "cpu" else "reference"
    views = {"unsqueeze": "view", "reshape": "view, or one copy"}
    return sum(_check_row(row, device, views.get(row.name, kernel)) for row in TABLE)


def _check_sample(row: Row, call: Call, device: torch.device) -> None:
    dtype = call.args[0].dtype
    if device.type == "npu" and not npu.supports(row.name, dtype):
        verify_bad_call(row, BadCall(call, TypeError, f"cannot be {dtype}"), device)
    else:
        verify_sample(row, call, device)


def _check_row(row: Row, device: torch.device, kernel: str) -> int:
    checks: list[tuple[object, Callable[[], None]]] = [
        *((call, partial(_check_sample, row, call, device)) for call in row.samples()),
        *((bad, partial(verify_bad_call, row, bad, device)) for bad in row.bad_calls()),
    ]
    failures = []
    for call, verify in checks:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "ComplexHalf support is experimental")
                verify()
        except Exception as error:
            failures.append(f"    FAILED {call}: {type(error).__name__}: {error}")
    print(f"  {row.name:<12} {len(checks) - len(failures)}/{len(checks)} passed  {kernel}")
    print(*failures, sep="\n", end="\n" if failures else "")
    return len(failures)
