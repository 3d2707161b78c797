"""Greedy NMS on the device for any shape of box: one kernel marks overlaps, another sweeps."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ascend_ops.npu.fused.launch import core_count, launch


def suppress(
    kept: Tensor, count: Tensor, order: Tensor, mark: Any, *arguments: Any, **constants: Any
) -> None:
    """Fills `kept` with the first boxes of `order` that stay, and sets `count`, without a wait.

    `mark` is a kernel that fills the overlaps of a block, as `kernels.sweep` reads them. It
    takes `(overlaps, kept, count, start, size, limit, *arguments, BLOCK, **constants)`, and
    should return at once if `count` has reached `limit`.
    """
    from ascend_ops.npu.fused.kernels.sweep import GROUP, MAX_BLOCK, sweep

    length, limit, width = len(order), len(kept), MAX_BLOCK.value
    groups = math.ceil(min(length, width) / GROUP.value)
    shares = min(groups, core_count(order.device))
    # The sweep reads whole chunks of GROUP rows.
    overlaps = order.new_empty(shares + groups + GROUP.value, width, dtype=torch.int16)
    for start, size in _blocks(length, limit, width):
        block = overlaps, kept, count, start, size
        launch(mark, shares, *block, limit, *arguments, BLOCK=width, **constants)
        launch(sweep, 1, *block, order, shares, limit, BLOCK=width)


def _blocks(length: int, limit: int, longest: int) -> Iterator[tuple[int, int]]:
    """Yields each block's start and size. The first is just long enough to likely fill `limit`."""
    first = min(max(4 * limit, 512), longest, length)
    yield 0, first
    for start in range(first, length, longest):
        yield start, min(length - start, longest)
