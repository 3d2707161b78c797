"""Sums up a block's trace."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import ascend_emulator


@dataclass
class Costs:
    """Counts, and bytes. None is a timing."""

    launches: int = 0
    traffic: int = 0  # read and written by the launches
    to_host: int = 0
    to_device: int = 0
    scratch: int = 0  # the peak of device memory, over what is in use once the block ends
    trace: list[dict[str, Any]] = field(default_factory=list, repr=False)


@contextlib.contextmanager
def costs() -> Iterator[Costs]:
    """Yield a record that is filled in after the block. It resets torch's peak of memory."""
    import torch_npu

    found = Costs()
    torch_npu.npu.reset_peak_memory_stats()
    with ascend_emulator.record() as calls:
        yield found
    found.scratch = torch_npu.npu.max_memory_allocated() - torch_npu.npu.memory_allocated()
    found.trace = calls
    for call in calls:
        if "read" in call or call.get("kind") == "d2d":
            found.launches += 1
            found.traffic += call["read"] + call["written"] if "read" in call else 2 * call["bytes"]
        found.to_host += call["bytes"] if call.get("kind") == "d2h" else 0
        found.to_device += call["bytes"] if call.get("kind") == "h2d" else 0
