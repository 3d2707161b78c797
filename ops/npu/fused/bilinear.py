"""The table from which the fused routes take bilinear samples. `kernels.bilinear` describes it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.npu.fused.launch import SCRATCH_BYTES, core_count, launch, unspecialized

CHANNELS = 32  # channels per slab
ZEROS = 2  # entries before the first level
LANES, BACKWARD_LANES = 64, 32  # the most queries or output pixels that a program takes at once
MOST_LEVELS = 8  # a launch always passes this many shapes, so one compilation serves any count


class Layout:
    """The layout of a table for feature maps of shape [images, pixels, heads, depth].

    `sizes` holds the height and width of each level.
    """

    def __init__(self, sizes: Sequence[int], heads: int, depth: int) -> None:
        self.sizes, self.heads, self.depth = sizes, heads, depth
        levels = list(zip(sizes[::2], sizes[1::2], strict=True))
        self.levels, self.pixels = len(levels), sum(map(math.prod, levels))
        self.entries = ZEROS + sum((height + 1) * (width + 1) for height, width in levels)
        self.image_shape = heads * math.ceil(depth / CHANNELS), self.entries, 2 * CHANNELS
        self.image_bytes = 4 * math.prod(self.image_shape)
        self.shapes = unspecialized([*sizes, *[1, 1] * (MOST_LEVELS - self.levels)])

    def why_too_large(self, tables: int) -> str | None:
        """Returns why `tables` tables for one image would be too large, or None if they fit."""
        # Entries are counted in float32, and their offsets in int32.
        if self.entries > 2**24 or self.image_bytes >= 2**32:
            return "it takes under 2^24 pixels, and under 2^29 values an image"
        # A slab of few channels is mostly padding.
        map_bytes = 4 * self.pixels * self.heads * self.depth
        if tables * self.image_bytes > max(SCRATCH_BYTES, 8 * map_bytes):
            return f"its copies of one image would take {tables * self.image_bytes} bytes"
        return None

    def table_of(self, maps: Tensor) -> Tensor:
        from ascend_ops.npu.fused.kernels.bilinear import fill_table

        table = maps.new_empty(len(maps), *self.image_shape, dtype=torch.float32)
        self.launch(fill_table, table, maps.contiguous())
        return table

    def launch(self, kernel: Any, table: Tensor, maps: Tensor) -> None:
        slabs = len(table) * table.shape[1]
        sizes = self.levels, slabs, self.entries, self.pixels, self.heads, self.depth
        launch(kernel, slabs * self.entries, table, maps, self.shapes, *sizes)


class TableGradient:
    """The gradient of a table, to which a backward kernel adds atomically.

    Under `torch.use_deterministic_algorithms`, each program adds to its own memory. There are then
    enough copies to keep the cores busy, and the copies are summed at the end.
    """

    def __init__(self, layout: Layout, table: Tensor) -> None:
        self.layout, self.all_heads = layout, len(table) * layout.heads
        self.is_ordered, copies = torch.are_deterministic_algorithms_enabled(), 1
        if self.is_ordered:
            affordable = (SCRATCH_BYTES - scratch_for_images()) // table.nbytes
            copies = max(min(core_count(table.device) // self.all_heads, affordable), 1)
        self.copies = table.new_zeros(copies, *table.shape)

    def division(self, lanes: int) -> tuple[int, int, int, int]:
        """Returns `shared_division`, or in deterministic mode a division with one copy per part."""
        if not self.is_ordered:
            return shared_division(self.all_heads, lanes, self.copies)
        parts = len(self.copies)
        block = math.ceil(lanes / (parts * math.ceil(lanes / (parts * BACKWARD_LANES))))
        return self.all_heads, block, parts, self.copies.stride(0)

    def write(self, by_maps: Tensor) -> None:
        """Writes the gradient to `by_maps`, which is [images, pixels, ...] with any strides."""
        from ascend_ops.npu.fused.kernels.bilinear import fold_table

        by_table = self.copies[0] if len(self.copies) == 1 else self.copies.sum(0)
        dense = by_maps if by_maps.is_contiguous() else by_maps.new_empty(by_maps.shape)
        self.layout.launch(fold_table, by_table, dense)
        if dense is not by_maps:
            by_maps.copy_(dense)


def shared_division(all_heads: int, lanes: int, like: Tensor) -> tuple[int, int, int, int]:
    """Returns how a backward kernel divides its work.

    The four numbers are the heads of all images, the lanes per block, the number of parts that
    share a head's blocks, and the stride between the parts' gradients of the table.
    """
    block = even_block(all_heads, lanes, BACKWARD_LANES, like)
    return all_heads, block, math.ceil(lanes / block), 0


def even_block(times: int, lanes: int, most: int, like: Tensor) -> int:
    """Returns the lanes per program with which `times` sets of `lanes` load the cores evenly."""
    cores = core_count(like.device)
    rounds = math.ceil(times * math.ceil(lanes / most) / cores)
    return math.ceil(lanes / (rounds * cores // times))


def scratch_for_images() -> int:
    """Returns the scratch bytes available for everything but a `TableGradient`'s extra copies."""
    return SCRATCH_BYTES // 2 if torch.are_deterministic_algorithms_enabled() else SCRATCH_BYTES


def batches(images: int, bytes_each: int) -> Iterator[slice]:
    """Returns slices of as many images as the scratch memory allows, and at least one."""
    step = max(scratch_for_images() // bytes_each, 1)
    return (slice(first, first + step) for first in range(0, images, step))
