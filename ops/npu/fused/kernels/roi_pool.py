"""roi_pool's kernels. Geometry is as in docs/operators.md."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import kernel
from ascend_ops.npu.fused.kernels.pooling import (
    BINS,
    WINDOW,
    address,
    ceil,
    clamp,
    floor,
    load_box,
    load_cell,
    load_run,
    per_bin,
    positions,
    sizes_of,
    split_item,
    store_run,
    strides_of,
)
from ascend_ops.npu.fused.kernels.tiles import ROWS, fill_tiles

_FAR = constexpr(2.0**29)
_NAN_KEY = constexpr(0x7F800001)  # one above infinity
_NO_KEY = constexpr(-0x7F800001)
_SIGN = constexpr(-0x80000000)
_NO_TAG = constexpr(0x7FFFFFFF)


@triton.jit
def _nearest(value: tensor) -> tensor:
    """Halves away from zero. floor(value + 0.5) would be wrong at 0.49999997."""
    value = clamp(value, -_FAR, _FAR)
    whole = value.to(tl.int32)
    rest = value - whole.to(tl.float32)
    return whole + (rest >= 0.5).to(tl.int32) - (rest <= -0.5).to(tl.int32)


@triton.jit
def _axis(low: tensor, high: tensor, bins: tensor, size: tensor) -> tl.tuple:
    first = _nearest(low)
    length = tl.maximum(_nearest(high) - first + 1, 1)
    return first, per_bin(length.to(tl.float32), bins), size


@triton.jit
def _start(axis: tl.tuple, bin: tensor) -> tensor:
    first, step, size = axis
    return clamp(floor(tl.cast(bin, tl.float32) * step) + first, 0, size)


@triton.jit
def _end(axis: tl.tuple, bin: tensor) -> tensor:
    first, step, size = axis
    return clamp(ceil(tl.cast(bin + 1, tl.float32) * step) + first, 0, size)


@kernel
def forward(
    out: tensor,
    out_strides: tl.tuple,
    map: tensor,
    map_strides: tl.tuple,
    boxes: tensor,
    items: tl.int32,
    sizes: tl.tuple,
    scale_y: tl.float32,
    scale_x: tl.float32,
    argmax: tensor,
    argmax_strides: tl.tuple,
    wants_argmax: tl.int32,
    CHANNELS: constexpr,
) -> None:
    """An item is a block of one box's bins and channels, taken a window of columns at a time."""
    images, height, width, channels, bins_high, bins_wide = sizes_of(sizes)
    out_strides, map_strides = strides_of(out_strides), strides_of(map_strides)
    argmax_strides = strides_of(argmax_strides)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        box, first_i, j, c = split_item(item, bins_high, bins_wide, channels, BINS, BINS, CHANNELS)
        sound, image, edges = load_box(boxes, box, images, scale_y, scale_x)
        down = _axis(edges[0], edges[1], bins_high, tl.where(sound, height, 0))
        across = _axis(edges[2], edges[3], bins_wide, width)
        plane = address(map, map_strides, image, 0, 0, c), map_strides, width, channels - c
        end_j = tl.minimum(j + BINS, bins_wide)
        while j < end_j:
            # As many bins as lie in one window, or a single wider one.
            left, count = _start(across, j), 1
            while (j + count < end_j) & (_end(across, j + count) <= left + WINDOW):
                count += 1
            columns = left, _end(across, j + count - 1)
            held = tl.zeros([WINDOW, CHANNELS], tl.float32), -1
            for i in range(first_i, tl.minimum(first_i + BINS, bins_high)):
                rows = _start(down, i), _end(down, i)
                keys, tags, held = _column_maxima(plane, rows, columns, held, CHANNELS)
                maxima, cells = _bin_maxima(keys, tags, across, j, count, rows[1] > rows[0])
                maxima = tl.where(cells < 0, tl.where(sound, 0.0, float("nan")), maxima)
                first = address(out, out_strides, box, i, j, c)
                store_run(first, out_strides, maxima, count, channels - c)
                if wants_argmax:
                    first_cell = address(argmax, argmax_strides, box, i, j, c)
                    store_run(first_cell, argmax_strides, cells, count, channels - c)
            j += count


@triton.jit
def _column_maxima(
    plane: tl.tuple, rows: tl.tuple, columns: tl.tuple, held: tl.tuple, CHANNELS: constexpr
) -> tl.tuple:
    """Each column's first maximum; columns a window apart count as one.

    It comes as an integer key in the values' order, NaN highest, and a tag in the cells' order.
    Both zeros have one key, so a tag's last bit keeps the sign. `held` is the last run read and
    its first cell: the next row of bins may begin there.
    """
    origin, strides, width, channels = plane
    run, held_at = held
    lanes = tl.broadcast_to(tl.arange(0, WINDOW)[:, None], [WINDOW, CHANNELS])
    best = tl.full([WINDOW, CHANNELS], -float("inf"), tl.float32)
    cells = lanes + (rows[0] * width + columns[0])
    for y in range(rows[0], rows[1]):
        for x in range(columns[0], columns[1], WINDOW):
            if y * width + x != held_at:
                first = address(origin, strides, 0, y, x, 0)
                run = load_run(first, strides, columns[1] - x, channels, -float("inf"), CHANNELS)
                held_at = y * width + x
            better = ~(run <= best) & (best == best)
            best, cells = tl.where(better, run, best), tl.where(better, lanes + held_at, cells)
    bits = best.to(tl.int32, bitcast=True)
    size = bits & 0x7FFFFFFF
    keys = tl.where(best == best, tl.where(best < 0, size * -1, size), _NAN_KEY)
    return keys, tl.where(bits == size, cells * 2, cells * 2 + 1), (run, held_at)


@triton.jit
def _bin_maxima(
    column_keys: tensor,
    column_tags: tensor,
    across: tl.tuple,
    j: tensor,
    count: tensor,
    has_rows: tensor,
) -> tl.tuple:
    """The values and cells of `count` bins from `j`, whose window begins with the first."""
    keys = tl.zeros([BINS, column_keys.shape[1]], tl.int32)
    tags = keys - 2
    left = _start(across, j)
    for bin in range(count):
        start, end = _start(across, j + bin) - left, _end(across, j + bin) - left
        if has_rows & (end > start):
            lane = positions(WINDOW)
            in_bin = (lane >= start.to(tl.float32)) & (lane < end.to(tl.float32))
            candidates = tl.where(in_bin, column_keys, _NO_KEY)
            key = tl.max(candidates, 0)[None, :]
            tag = tl.min(tl.where(candidates == key, column_tags, _NO_TAG), 0)[None, :]
            here = positions(BINS) == tl.cast(bin, tl.float32)
            keys, tags = tl.where(here, key, keys), tl.where(here, tag, tags)
    size = tl.maximum(keys, keys * -1)
    values = tl.where((tags & 1) == 1, size | _SIGN, size).to(tl.float32, bitcast=True)
    return values, tags >> 1


@kernel
def backward(
    out: tensor,
    out_strides: tl.tuple,
    grad: tensor,
    grad_strides: tl.tuple,
    boxes: tensor,
    items: tl.int32,
    sizes: tl.tuple,
    scale_y: tl.float32,
    scale_x: tl.float32,
    count: tl.int32,
    argmax: tensor,
    argmax_strides: tl.tuple,
    CHANNELS: constexpr,
) -> None:
    settings = (grad, strides_of(grad_strides)), (argmax, strides_of(argmax_strides))
    fill_tiles(
        out, out_strides, boxes, items, sizes, scale_y, scale_x, count, _add_box, settings, CHANNELS
    )


@triton.jit
def _add_box(
    runs: tl.tuple,
    box: tensor,
    edges: tl.tuple,
    corner: tl.tuple,
    sizes: tl.tuple,
    settings: tl.tuple,
) -> tl.tuple:
    """Each bin that meets the tile offers its gradient to the cell that its argmax names."""
    grads, argmax = settings
    _, height, width, channels, bins_high, bins_wide = sizes
    y, x, c = corner
    CHANNELS: constexpr = runs[0].shape[1]
    down = _axis(edges[0], edges[1], bins_high, height)
    across = _axis(edges[2], edges[3], bins_wide, width)
    for i in range(bins_high):
        top, bottom = _start(down, i) - y, _end(down, i) - y
        for j in range(tl.where((top < ROWS) & (bottom > 0), bins_wide, 0)):
            if (_start(across, j) < x + WINDOW) & (_end(across, j) > x):
                grad = load_cell(address(*grads, box, i, j, c), channels - c, CHANNELS)
                cell = load_cell(address(*argmax, box, i, j, c), channels - c, CHANNELS)
                offer = grad.to(tl.float32), cell - (y * width + x)
                runs = (
                    _accept(runs[0], offer, 0, top, bottom, width),
                    _accept(runs[1], offer, 1, top, bottom, width),
                    _accept(runs[2], offer, 2, top, bottom, width),
                    _accept(runs[3], offer, 3, top, bottom, width),
                )
    return runs


@triton.jit
def _accept(
    run: tensor, offer: tl.tuple, row: tensor, top: tensor, bottom: tensor, width: tensor
) -> tensor:
    grad, cell = offer
    if (top <= row) & (row < bottom):
        run += tl.where((cell - row * width).to(tl.float32) == positions(WINDOW), grad, 0.0)
    return run
