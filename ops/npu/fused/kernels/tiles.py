"""The frame of both poolings' backwards, in which a program owns a tile of the map's gradient.

It adds the boxes that touch its tile, in their order, and stores the tile once. So nothing is
cleared beforehand, nothing is added atomically, and the sums are the same in every run.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.pooling import (
    WINDOW,
    address,
    load_box,
    sizes_of,
    split_item,
    store_run,
    strides_of,
)

ROWS = constexpr(4)  # a tile is this many runs of WINDOW columns
_SCAN = constexpr(64)  # boxes tested at once


@triton.jit
def fill_tiles(
    out: tensor,
    strides: tl.tuple,
    boxes: tensor,
    items: tensor,
    sizes: tl.tuple,
    scale_y: tensor,
    scale_x: tensor,
    count: tensor,
    add_box: constexpr,
    settings: tl.tuple,
    CHANNELS: constexpr,
) -> None:
    """`add_box(runs, box, edges, corner, sizes, settings)` gives the runs with a box's share."""
    strides, sizes = strides_of(strides), sizes_of(sizes)
    images, height, width, channels, _, _ = sizes
    one = tl.minimum(items, 1).to(tl.float32)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        image, y, x, c = split_item(item, height, width, channels, ROWS, WINDOW, CHANNELS)
        zeros = tl.zeros([WINDOW, CHANNELS], tl.float32)
        runs = zeros, zeros, zeros, zeros
        for first in range(0, count, _SCAN):
            near = _boxes_near(boxes, first, count, image, scale_y, scale_x, y, x)
            offset = _next_box(near, -1)
            while offset < _SCAN:
                sound, _, edges = load_box(boxes, first + offset, images, scale_y, scale_x)
                if sound:
                    runs = add_box(runs, first + offset, edges, (y, x, c), sizes, settings)
                offset = _next_box(near, offset)
        for row in tl.static_range(ROWS):
            if y + row < height:
                # Stored as it is, a run would first be copied element by element.
                run = runs[row] * one
                first_cell = address(out, strides, image, y + row, x, c)
                store_run(first_cell, strides, run, width - x, channels - c)


@triton.jit
def _boxes_near(
    boxes: tensor,
    first: tensor,
    count: tensor,
    image: tensor,
    scale_y: tensor,
    scale_x: tensor,
    y: tensor,
    x: tensor,
) -> tensor:
    """The offsets from `first` of the boxes that may touch a tile, and _SCAN for the others."""
    box, field = tl.arange(0, _SCAN)[:, None], tl.arange(0, 8)[None, :]
    inside = (box < count - first) & (field < 5)
    rows = tl.load(boxes + tl.cast(first, tl.int64) * 5 + box * 5 + field, mask=inside, other=-1.0)
    near = _field(rows, 0) == image.to(tl.float32)
    near &= _reaches(_field(rows, 1) * scale_x, _field(rows, 3) * scale_x, x, WINDOW)
    near &= _reaches(_field(rows, 2) * scale_y, _field(rows, 4) * scale_y, y, ROWS)
    return tl.where(near, tl.arange(0, _SCAN).to(tl.float32), _SCAN)


@triton.jit
def _next_box(near: tensor, after: tensor) -> tensor:
    return tl.min(tl.where(near > tl.cast(after, tl.float32), near, _SCAN), 0).to(tl.int32)


@triton.jit
def _field(rows: tensor, which: constexpr) -> tensor:
    return tl.sum(tl.where(tl.arange(0, 8).to(tl.float32)[None, :] == which, rows, 0.0), 1)


@triton.jit
def _reaches(a: tensor, b: tensor, first: tensor, size: tensor) -> tensor:
    # Rounding, the shift by half a cell and a sample's second cell all stay within this.
    margin = 2.5 + 1e-6 * (tl.abs(a) + tl.abs(b))
    low, high = first.to(tl.float32) - margin, (first + size).to(tl.float32) + margin
    return ~(((a < low) & (b < low)) | ((a > high) & (b > high)))
