"""Adds up the trace of a block of code."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import ascend_emulator


def is_launch(call: dict[str, Any]) -> bool:
    return "read" in call or call.get("kind") == "d2d"


@dataclass
class Counts:
    """Counts, bytes and, under ``--estimate``, estimated times. No time here is measured."""

    launches: int = 0
    traffic: int = 0  # bytes that the launches read and wrote
    to_host: int = 0
    to_device: int = 0
    waits: int = 0  # times that the host waited for the device
    fallbacks: int = 0  # operators that computed on the CPU
    on_ai_cpu: int = 0  # launches on the AI CPU
    estimated_us: float = 0.0  # of the kernels that have an estimate
    estimated_kind_us: float = 0.0
    estimated_harsh_us: float = 0.0
    lower_bound_us: float = 0.0  # of the aclnn calls and the copies on the device
    not_estimated: int = 0  # the launches that are in neither sum

    def add(self, call: dict[str, Any]) -> None:
        """Count one line of the trace."""
        self.waits += "wait" in call
        self.fallbacks += "fallback" in call
        self.to_host += call["bytes"] if call.get("kind") == "d2h" else 0
        self.to_device += call["bytes"] if call.get("kind") == "h2d" else 0
        if is_launch(call):
            self.launches += 1
            self.traffic += call["read"] + call["written"] if "read" in call else 2 * call["bytes"]
            self.on_ai_cpu += "ai_cpu" in call
            self.estimated_us += call.get("estimated_us", 0)
            self.estimated_kind_us += call.get("estimated_kind_us", 0)
            self.estimated_harsh_us += call.get("estimated_harsh_us", 0)
            self.lower_bound_us += call.get("lower_bound_us", 0)
            self.not_estimated += "not_estimated" in call


@dataclass
class Costs(Counts):
    """The counts of a block, with its memory and its trace."""

    scratch: int = 0  # peak device memory, minus the more of what is in use before and after
    trace: list[dict[str, Any]] = field(default_factory=list, repr=False)


@contextlib.contextmanager
def costs() -> Iterator[Costs]:
    """Yield a `Costs` that is filled in after the block. Resets torch's peak memory statistics."""
    import torch_npu

    found = Costs()
    torch_npu.npu.reset_peak_memory_stats()
    # Other threads, such as autograd's, may free older tensors meanwhile. Those are no scratch.
    before = torch_npu.npu.memory_allocated()
    gc.freeze()  # older garbage would hide scratch, if it were collected meanwhile
    try:
        with ascend_emulator.record() as calls, _observing_operators():
            yield found
        lasting = max(before, torch_npu.npu.memory_allocated())
        found.scratch = torch_npu.npu.max_memory_allocated() - lasting
    finally:
        gc.unfreeze()
    found.trace = calls
    for call in calls:
        found.add(call)


@contextlib.contextmanager
def _observing_operators() -> Iterator[None]:
    """Turn on the observer, since the runtime alone cannot tell a fallback from other copies."""
    observer = ctypes.CDLL("libascend_observer.so")
    observer.AscendEmulatorStartObserving()
    try:
        yield
    finally:
        observer.AscendEmulatorStopObserving()
