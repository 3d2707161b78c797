"""Estimates a Triton kernel's time on the A2 and A3. docs/estimates.md gives the model.

``__main__`` links a kernel with the vendor's vector library and builds it for the host, with calls
to the C++ here in place of the chip's instructions. The C++ runs that build after each block that
the emulator has run, and puts the instructions on a timeline of the core's pipes.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping

import ascend_emulator
from ascend_emulator.estimate.costs import COSTS, Cost, as_variable

__all__ = ["COSTS", "Cost", "estimating"]


@contextlib.contextmanager
def estimating(*, sampled_blocks: int = 0, **costs: float) -> Iterator[None]:
    """Estimate the launches in this block, as ``--estimate`` does for a whole process.

    Args:
        sampled_blocks: if not 0, a kernel runs at most so many of its blocks, evenly spread, and
            the others count as their neighbours. Its results are then incomplete.
        costs: values that replace those of ``COSTS``, such as ``cores=40`` for another card.
    """
    variables = as_variable(**costs) | {
        "ASCEND_EMULATOR_ESTIMATE": "1",
        "ASCEND_EMULATOR_SAMPLED_BLOCKS": str(int(sampled_blocks)),
    }
    before = {name: os.environ.get(name) for name in variables}
    _set(variables)
    try:
        yield
    finally:
        _set(before)


def _set(variables: Mapping[str, str | None]) -> None:
    """Set the variables once the task queue is idle, since the queue's thread reads them."""
    ascend_emulator._drain_task_queue()
    for name, value in variables.items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
