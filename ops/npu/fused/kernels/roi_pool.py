"""roi_pool's kernels. Geometry is as in docs/operators.md.

    out[i, j] = max over the rows y of bin i of (max over the columns x of bin j of input[y, x])

The inner maximum fills a window, some rows at once, and the outer one takes a row of bins at once.
In that order, the first maximum of each is the first in row-major order.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import dense_copy, kernel, larger, tile_at, uninitialized
from ascend_ops.npu.fused.kernels.pooling import (
    BINS,
    address,
    band_of,
    ceil,
    clamp,
    floor,
    load_bins,
    load_box,
    load_column,
    per_bin,
    sizes_of,
    split_item,
    store_bins,
    strides_of,
    strip_of,
    window_column,
    window_row,
    with_column,
)

_INFINITY = constexpr(float("inf"))
_INFINITY_BITS = constexpr(0x7F800000)
_TINY_BITS = constexpr(27 << 23)  # 2^-100: from here on, no difference of floats is subnormal
_MOST_QUICK_PIXELS = constexpr(2**23)
_FAR = constexpr(2.0**29)
_NOWHERE = constexpr(-(2**30))  # an empty bin's column; stays negative after adding a row's start


@triton.jit
def _nearest(value: tensor) -> tensor:
    """Rounds halves away from zero. floor(value + 0.5) would be wrong at 0.49999997."""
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
    pyramid: tl.tuple,
    boxes: tensor,
    levels: tensor,
    level_count: tl.int32,
    items: tl.int32,
    sizes: tl.tuple,
    argmax: tensor,
    argmax_strides: tl.tuple,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """Pools each item with the quick method, and again exactly if it finds unusual values."""
    sizes, out_strides = sizes_of(sizes), strides_of(out_strides)
    images, _, bins_high, bins_wide, _ = sizes
    regions = boxes, levels, level_count
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        box, rows, columns, depth = split_item(item, sizes, CHANNELS)
        sound, image, feature_map, edges = load_box(pyramid, regions, box, images)
        pixels, strides, height, width = feature_map
        down = _axis(edges[0], edges[1], bins_high, tl.where(sound, height, 0))
        across = _axis(edges[2], edges[3], bins_wide, width)
        extent = columns[1] - columns[0], depth[1] - depth[0]
        maxima = address(out, out_strides, box, 0, columns[0], depth[0]), out_strides, extent
        if argmax is None:
            targets = [maxima]
        else:
            steps = strides_of(argmax_strides)
            first = address(argmax, steps, box, 0, columns[0], depth[0])
            targets = [maxima, (first, steps, extent)]
        plane = address(pixels, strides, image, 0, 0, depth[0]), strides, extent[1]
        bins = down, rows, across, columns, tl.where(sound, 0.0, float("nan"))
        is_right = _pool_rows(targets, plane, bins, ROWS, CHANNELS, IS_EXACT=False)
        if ~is_right | (height * width > _MOST_QUICK_PIXELS):
            _pool_rows(targets, plane, bins, ROWS, CHANNELS, IS_EXACT=True)


@triton.jit
def _pool_rows(
    targets: tl.tuple,
    plane: tl.tuple,
    bins: tl.tuple,
    ROWS: constexpr,
    CHANNELS: constexpr,
    IS_EXACT: constexpr,
) -> tensor:
    """Fills the maxima and any argmax. Returns whether the quick `_update` suits the values."""
    down, rows, across, columns, if_empty = bins
    window = uninitialized([BINS, ROWS, CHANNELS], tl.float32)
    window_xs = uninitialized([BINS, ROWS, CHANNELS], tl.int32)
    least_bits = tl.zeros([ROWS, CHANNELS], tl.int32)
    rarest = tl.full([BINS, CHANNELS], -1, tl.int32)
    top, bottom = -ROWS, _end(down, rows[1] - 1)
    for i in range(rows[0], rows[1]):
        start, end = _start(down, i), _end(down, i)
        best = tl.full([BINS, CHANNELS], tl.where(end > start, -_INFINITY, if_empty), tl.float32)
        pixels = tl.full([BINS, CHANNELS], -1, tl.int32)
        for y in range(start, end):
            moves = y >= top + ROWS
            top = tl.where(moves, y, top)
            strip = strip_of(plane, top, bottom)
            for j in range(columns[0], tl.where(moves, columns[1], 0)):
                maxima, xs, least_bits = _max_across(strip, across, j, least_bits, IS_EXACT)
                window = with_column(window, j - columns[0], maxima)
                window_xs = with_column(window_xs, j - columns[0], xs)
            here = window_row(window_xs, y - top) + y * across[2]
            values = window_row(window, y - top)
            if IS_EXACT:
                # Copy to a dense tile. Row by row, the compiler's selections would race.
                values = dense_copy(values.to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)
            best, pixels = _update(best, pixels, values, here, IS_EXACT)
        store_bins(targets[0], i, best)
        if len(targets) > 1:
            store_bins(targets[1], i, tl.maximum(pixels, -1))
            rarest = tl.maximum(rarest, _rarity(best))
    extent = targets[0][2]
    # As integers, -0.0 and the negative subnormals are the smallest of all floats.
    is_right = _all_negative(
        -_INFINITY_BITS - 1 - least_bits, bottom - _start(down, rows[0]), extent[1]
    )
    if len(targets) > 1:
        is_right &= _all_negative(rarest, extent[0], extent[1])
    return is_right


@triton.jit
def _max_across(
    strip: tl.tuple, across: tl.tuple, j: tensor, least_bits: tensor, IS_EXACT: constexpr
) -> tl.tuple:
    """Returns each row's first maximum in bin `j`, its column, and the updated `least_bits`."""
    ROWS: constexpr = least_bits.shape[0]
    CHANNELS: constexpr = least_bits.shape[1]
    start, end = _start(across, j), _end(across, j)
    best = tl.full([ROWS, CHANNELS], tl.where(end > start, -_INFINITY, 0.0), tl.float32)
    xs = tl.full([ROWS, CHANNELS], tl.where(end > start, start, _NOWHERE), tl.int32)
    for x in range(start, end):
        values = load_column(strip, x, ROWS, CHANNELS)
        least_bits = tl.minimum(least_bits, values.to(tl.int32, bitcast=True))
        best, xs = _update(best, xs, values, x, IS_EXACT)
    return best, xs, least_bits


@triton.jit
def _update(
    best: tensor, place: tensor, values: tensor, here: tensor, IS_EXACT: constexpr
) -> tl.tuple:
    """Returns the first maximum so far and its index. Indices only grow; negative means none yet.

    The quick form avoids a selection, for which the scalar unit would wait. Read as an integer, the
    increase of the maximum is either 0 or larger than any index. That fails for NaN, infinity and
    very small values. Also, the chip's maximum of 0.0 and -0.0 need not be the first of the two.
    """
    if IS_EXACT:
        stays = (values <= best) | ~(best == best)
        return tl.where(stays, best, values), tl.where(stays & (place >= 0), place, here)
    else:
        most = larger(best, values)
        return most, tl.maximum(place, tl.minimum((most - best).to(tl.int32, bitcast=True), here))


@triton.jit
def _rarity(best: tensor) -> tensor:
    """Returns a negative number, except for values that are not finite, or tiny but not 0."""
    bits = tl.abs(best).to(tl.int32, bitcast=True)
    return tl.maximum(bits + -_INFINITY_BITS, tl.minimum(bits, 1) * _TINY_BITS - bits + -1)


@triton.jit
def _all_negative(values: tensor, rows: tensor, channels: tensor) -> tensor:
    """Returns whether the first `rows` and `channels` are negative. Other lanes are undefined."""
    row = tl.arange(0, values.shape[0]).to(tl.float32)[:, None]
    channel = tl.arange(0, values.shape[1]).to(tl.float32)
    by_channel = tl.max(tl.where(row < rows.to(tl.float32), values, -1), 0)
    return tl.max(tl.where(channel < channels.to(tl.float32), by_channel, -1), 0) < 0


@kernel
def backward(
    grad: tensor,
    grad_strides: tl.tuple,
    pyramid: tl.tuple,
    boxes: tensor,
    levels: tensor,
    level_count: tl.int32,
    items: tl.int32,
    sizes: tl.tuple,
    team: tl.int32,
    argmax: tensor,
    argmax_strides: tl.tuple,
    COLUMNS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """out[y, x] += grad[i, j] where argmax[i, j] == y * width + x, for each pixel of each bin.

    The chip cannot scatter. Each row of bins therefore makes a patch, which is mostly zeros, for
    COLUMNS pixels of one row of each bin.
    """
    sizes = sizes_of(sizes)
    grad_strides, argmax_strides = strides_of(grad_strides), strides_of(argmax_strides)
    images, _, bins_high, bins_wide, _ = sizes
    steps = tl.broadcast_to(tl.arange(0, COLUMNS)[:, None], [COLUMNS, CHANNELS])
    regions = boxes, levels, level_count
    for item in range(tl.program_id(0) % team, items, team):
        box, rows, columns, depth = split_item(item, sizes, CHANNELS)
        sound, image, feature_map, edges = load_box(pyramid, regions, box, images)
        pixels, strides, height, width = feature_map
        down = _axis(edges[0], edges[1], bins_high, tl.where(sound, height, 0))
        across = _axis(edges[2], edges[3], bins_wide, width)
        extent = columns[1] - columns[0], depth[1] - depth[0]
        grads = address(grad, grad_strides, box, 0, columns[0], depth[0]), grad_strides, extent
        first = address(argmax, argmax_strides, box, 0, columns[0], depth[0])
        winners = first, argmax_strides, extent
        band = band_of(image, images, height, team)

        xs, widest = uninitialized([BINS, COLUMNS, CHANNELS], tl.int32), 0
        for j in range(columns[0], columns[1]):
            xs = with_column(xs, j - columns[0], steps + _start(across, j))
            widest = tl.maximum(widest, _end(across, j) - _start(across, j))
        for i in range(rows[0], rows[1]):
            top, bottom = tl.maximum(_start(down, i), band[0]), tl.minimum(_end(down, i), band[1])
            if bottom > top:
                values = load_bins(grads, i, CHANNELS).to(tl.float32)[:, None, :]
                offsets = load_bins(winners, i, CHANNELS)[:, None, :] - xs
                for y in range(top, bottom):
                    row = address(pixels, strides, image, y, 0, depth[0]), strides[2], extent[1]
                    for dx in range(0, widest, COLUMNS):
                        patch = _where_zero(offsets - (y * width + dx), values)
                        for j in range(columns[0], columns[1]):
                            _add_bin(row, patch, across, j, columns[0], dx)


@triton.jit
def _where_zero(offsets: tensor, values: tensor) -> tensor:
    """Equals `tl.where(offsets == 0, values, 0.0)`, but the scalar unit does not wait for it."""
    distances = tl.abs(offsets.to(tl.float32)).to(tl.int32, bitcast=True)
    bits = values.to(tl.int32, bitcast=True) & ((distances + -1) >> 31)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _add_bin(
    row: tl.tuple, patch: tensor, across: tl.tuple, j: tensor, first_j: tensor, dx: tensor
) -> None:
    first, stride, channels = row
    x = _start(across, j) + dx
    count, first = _end(across, j) - x, first + x.to(tl.int64) * stride
    if count > 0:
        pointers, mask = tile_at(first, stride, (count, channels), (patch.shape[1], patch.shape[2]))
        tl.atomic_add(pointers, window_column(patch, j - first_j), mask)
