"""paste_masks' kernels. The forward writes each pixel once.

Two gathers resize a row of a mask horizontally, and each image row then blends two such rows.
Pixels outside the box read a zero, so a NaN in the mask stays within the box. In the names here, a
cell is a pixel of the mask.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import (
    dense_copy,
    kernel,
    larger,
    load_unpadded,
    once_if,
    smaller,
)
from ascend_ops.paste_masks import FARTHEST

_FARTHEST, _LARGEST = constexpr(FARTHEST), constexpr(3.4028234663852886e38)
_BLANK_ROWS = constexpr(8)
_RUN = constexpr(64)  # terms of one running sum


@kernel
def paste(
    out: tensor,
    masks: tensor,
    boxes: tensor,
    items: tl.int64,
    height: tl.int32,
    width: tl.int32,
    band: tl.int32,
    mask_height: tl.int32,
    mask_width: tl.int32,
    padding: tl.int32,
    growth: tl.float32,
    COLUMNS: constexpr,
    CELLS: constexpr,
) -> None:
    """An item is `band` rows and COLUMNS columns of one image. `mask_width` is under CELLS."""
    bands, strips = tl.cdiv(height, band), tl.cdiv(width, COLUMNS)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        index = item // (bands * strips)
        place = (item - index * (bands * strips)).to(tl.int32)
        top, left = place // strips * band, place % strips * COLUMNS
        bottom, right = tl.minimum(top + band, height), tl.minimum(left + COLUMNS, width)
        is_finite, x1, y1, x2, y2 = _load_box(boxes + 4 * index)
        across = _axis(x1, x2, growth, mask_width + 2 * padding, left, right)
        down = _axis(y1, y2, growth, mask_height + 2 * padding, top, bottom)
        is_hit = is_finite & (across[3] < across[4]) & (down[3] < down[4])
        begin, end = tl.where(is_hit, down[3], bottom), tl.where(is_hit, down[4], bottom)

        strip = out + index * height * width + left, width.to(tl.int64), right - left
        blank = tl.where(is_finite, 0.0, float("nan"))
        blanks = tl.full([_BLANK_ROWS, COLUMNS], blank, tl.float32).to(out.dtype.element_ty)
        _fill(strip, top, begin, blanks)
        _fill(strip, end, bottom, blanks)
        for _ in range(once_if(is_hit)):
            mask = masks + index * mask_height * mask_width, mask_height, mask_width, padding
            _paste_rows(strip, mask, _taps(across, left, mask, COLUMNS, CELLS), down, CELLS)


@kernel
def collect(
    out: tensor,
    grad: tensor,
    boxes: tensor,
    items: tl.int64,
    pixels: tl.int32,
    cells: tl.int32,
    depth: tl.int32,
    is_down: tl.int32,
    padding: tl.int32,
    growth: tl.float32,
    COLUMNS: constexpr,
) -> None:
    """Computes the gradient along one axis, from [N, pixels, depth] to [N, cells, depth]."""
    strips, column = tl.cdiv(depth, COLUMNS), tl.arange(0, COLUMNS)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        row, left = item // strips, item % strips * COLUMNS
        index, cell = row // cells, (row % cells).to(tl.int32) + padding
        inside = column < (depth - left).to(tl.int32)
        is_finite, x1, y1, x2, y2 = _load_box(boxes + 4 * index)
        start, stop = tl.where(is_down != 0, y1, x1), tl.where(is_down != 0, y2, x2)
        axis = _axis(start, stop, growth, cells + 2 * padding, 0 * pixels, pixels * is_finite)
        begin, end = _first_from(axis, cell - 1), _first_from(axis, cell + 1)
        source = grad + index * pixels * depth + left
        total = tl.zeros([COLUMNS], tl.float32)
        for first in range(begin, end, _RUN):
            run = tl.zeros([COLUMNS], tl.float32)
            for pixel in range(first, tl.minimum(first + _RUN, end)):
                offset = _position(axis, pixel) - cell.to(tl.float32)
                values = load_unpadded(source + pixel * depth.to(tl.int64) + column, inside)
                run += values * tl.where(offset < 0, 1 + offset, 1 - offset)
            total += run
        tl.store(out + row * depth + left + column, dense_copy(total), inside)


@triton.jit
def _first_from(axis: tl.tuple, cell: tensor) -> tensor:
    """Returns the box's first pixel that lies at or past `cell`, found by bisection."""
    low, high = axis[3], axis[4]
    while low < high:
        middle = (low + high) >> 1
        is_before = _position(axis, middle) < cell.to(tl.float32)
        low, high = tl.where(is_before, middle + 1, low), tl.where(is_before, high, middle)
    return low


@triton.jit
def _load_box(box: tensor) -> tl.tuple:
    x1, y1, x2, y2 = tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)
    return _is_finite(x1) & _is_finite(y1) & _is_finite(x2) & _is_finite(y2), x1, y1, x2, y2


@triton.jit
def _is_finite(value: tensor) -> tensor:
    return (value >= -_LARGEST) & (value <= _LARGEST)


@triton.jit
def _clamped(value: tensor, low: tensor, high: tensor) -> tensor:
    """Clamps a scalar, which `tl.maximum` would send to the vector unit. NaN gives `low`."""
    return tl.where(value > low, tl.where(value < high, value, high), low)


@triton.jit
def _truncated(value: tensor) -> tensor:
    small = _clamped(value, -(2.0**24), 2.0**24)
    return tl.where(small == value, small.to(tl.int32).to(tl.float32), value)


@triton.jit
def _axis(
    start: tensor, stop: tensor, growth: tensor, cells: tensor, low: tensor, high: tensor
) -> tl.tuple:
    """Returns the first pixel, cells per pixel, last cell, and the box's part of [low, high)."""
    start, stop = _clamped(start, -_FARTHEST, _FARTHEST), _clamped(stop, -_FARTHEST, _FARTHEST)
    centre, half = (stop + start) * 0.5, (stop - start) * 0.5 * growth
    first, last = _truncated(centre - half), _truncated(centre + half)
    length = last - first + 1
    step = cells.to(tl.float32) / tl.where(length > 1, length, 1.0)
    low, high = low.to(tl.float32), high.to(tl.float32)
    begin, end = _clamped(first, low, high), _clamped(last + 1, low, high)
    return first, step, (cells - 1).to(tl.float32), begin.to(tl.int32), end.to(tl.int32)


@triton.jit
def _fill(strip: tl.tuple, top: tensor, bottom: tensor, values: tensor) -> None:
    corner, stride, count = strip
    row, column = tl.arange(0, values.shape[0])[:, None], tl.arange(0, values.shape[1])[None, :]
    for y in range(top, bottom, values.shape[0]):
        inside = (row < bottom - y) & (column < count)
        tl.store(corner + y * stride + row * stride + column, values, inside)


@triton.jit
def _taps(
    across: tl.tuple, left: tensor, mask: tl.tuple, COLUMNS: constexpr, CELLS: constexpr
) -> tl.tuple:
    """Returns each column's two cells in the unpadded mask, and their weights."""
    first, step, final, begin, end = across
    pixel = tl.arange(0, COLUMNS).to(tl.float32) + left.to(tl.float32)
    position = smaller(larger(step * (pixel - first + 0.5) - 0.5, 0.0), final)
    low = tl.floor(position)
    outside = larger(begin.to(tl.float32) - pixel, pixel - (end - 1).to(tl.float32))
    cells = _cell(low, outside, mask, CELLS), _cell(smaller(low + 1, final), outside, mask, CELLS)
    return cells, (1 - (position - low), position - low)


@triton.jit
def _cell(padded: tensor, outside: tensor, mask: tl.tuple, CELLS: constexpr) -> tensor:
    """Returns the index in the unpadded mask.

    Before the mask, or where `outside` is 1 or more, it returns the last cell, which holds 0.
    """
    cell = padded - mask[3].to(tl.float32)
    return smaller(larger(cell, larger(larger(outside, -cell), 0.0) * CELLS), CELLS - 1.0).to(
        tl.int32
    )


@triton.jit
def _resized_row(mask: tl.tuple, row: tensor, taps: tl.tuple, CELLS: constexpr) -> tensor:
    source, height, width, padding = mask
    is_inside = (row >= padding) & (row < padding + height)
    cell = tl.arange(0, CELLS)
    start = tl.where(is_inside, row - padding, 0) * width
    values = tl.load(source + start + cell, cell < tl.where(is_inside, width, 0), other=0.0)
    cells, weights = taps
    return tl.gather(values, cells[0], 0) * weights[0] + tl.gather(values, cells[1], 0) * weights[1]


@triton.jit
def _position(axis: tl.tuple, pixel: tensor) -> tensor:
    return _clamped(axis[1] * (pixel.to(tl.float32) - axis[0] + 0.5) - 0.5, 0.0, axis[2])


@triton.jit
def _paste_rows(
    strip: tl.tuple, mask: tl.tuple, taps: tl.tuple, down: tl.tuple, CELLS: constexpr
) -> None:
    corner, stride, count = strip
    y, end, final = down[3], down[4], down[2].to(tl.int32)
    first = _position(down, y).to(tl.int32)
    upper = _resized_row(mask, first, taps, CELLS)
    column = tl.arange(0, upper.shape[0])
    for row in range(first, _position(down, end - 1).to(tl.int32) + 1):
        lower = _resized_row(mask, tl.minimum(row + 1, final), taps, CELLS)
        stop = y
        while (stop < end) & (_position(down, stop).to(tl.int32) == row):
            stop += 1
        for line in range(y, stop):
            share = _position(down, line) - tl.cast(row, tl.float32)
            blend = upper * (1 - share) + lower * share
            tl.store(
                corner + line * stride + column, blend.to(corner.dtype.element_ty), column < count
            )
        y, upper = stop, lower
