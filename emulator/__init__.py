"""Emulates the Ascend runtime in host memory, to run torch_npu code without a card.

Start a process with ``ascend-emulate COMMAND...``. The functions here let a test inside that
process look at the runtime and make it fail.
"""

import contextlib
import ctypes
import importlib
import json
from collections.abc import Iterator
from typing import Any

from ascend_emulator._costs import Costs, costs

__all__ = ["Costs", "costs", "fail_next", "is_active", "live_handles", "modelled_calls", "record"]

_RUNTIME = "libascendcl.so"


def is_active() -> bool:
    """Return whether this process runs under ``ascend-emulate``."""
    try:
        return hasattr(ctypes.CDLL(_RUNTIME), "AscendEmulatorLiveHandles")
    except OSError:
        return False


@contextlib.contextmanager
def record() -> Iterator[list[dict[str, Any]]]:
    """Yield a list that, after the block, holds the trace of the calls made inside it."""
    runtime = _runtime()
    calls: list[dict[str, Any]] = []
    _drain_task_queue()
    runtime.AscendEmulatorStartRecording.restype = ctypes.c_size_t
    start = ctypes.c_size_t(runtime.AscendEmulatorStartRecording())
    try:
        yield calls
        _drain_task_queue()
    finally:
        runtime.AscendEmulatorStopRecording.restype = ctypes.c_char_p
        calls.extend(map(json.loads, runtime.AscendEmulatorStopRecording(start).splitlines()))


def fail_next(call: str) -> None:
    """Make the next call of this C function fail, such as ``aclrtMalloc`` or ``aclnnAdd``."""
    runtime = _runtime()
    _drain_task_queue()
    runtime.AscendEmulatorFailNext(call.encode())


def live_handles() -> int:
    """Return the number of aclnn descriptors and executors that have not been destroyed."""
    runtime = _runtime()
    _drain_task_queue()
    return int(runtime.AscendEmulatorLiveHandles())


def modelled_calls() -> list[str]:
    """Return the sorted names of the aclnn calls that are modelled on either chip."""
    _runtime()
    importlib.import_module("torch")  # loads the libraries that libopapi links to
    names = ctypes.CDLL("libopapi.so").AscendEmulatorModelledCalls
    names.restype = ctypes.c_char_p
    return sorted(set(names().decode().split()))


def _runtime() -> ctypes.CDLL:
    if not is_active():
        raise RuntimeError("this process was not started by ascend-emulate")
    return ctypes.CDLL(_RUNTIME)


def _drain_task_queue() -> None:
    # Import late: `ascend-emulate` imports this package before torch_npu's libraries exist.
    import torch_npu

    # Asking for the raw stream waits for torch_npu's queue, and adds nothing to the trace.
    _ = torch_npu.npu.current_stream().npu_stream
