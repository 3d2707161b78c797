"""roi_align's kernels.

    out[i, j] = sum over y of down[i, y] * (sum over x of across[j, x] * input[y, x])

`down` and `across` are the weights that a bin's samples give to each row and column. They are
scalars. The inner sum fills a window of several rows at once, and the outer sum handles a row of
bins at once. Each vector operation is therefore long, even with few channels.

A pixel that no sample touches is skipped, not multiplied by 0, so its inf or NaN does not spread. A
pixel that a sample touches with weight 0 does count, as on the CPU: 0 * inf is NaN.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import kernel, once_if, uninitialized
from ascend_ops.npu.fused.kernels.pooling import (
    BINS,
    address,
    band_of,
    column_of,
    load_bins,
    load_box,
    load_column,
    new_sum,
    plus,
    sizes_of,
    split_item,
    store_bins,
    strides_of,
    strip_of,
    value_of,
    window_column,
    window_row,
    with_column,
    with_row,
)
from ascend_ops.npu.fused.kernels.sampling import axis_of, for_each_tap, reach

_PLAIN_SUM = constexpr(16)  # the most samples per bin and axis for an uncompensated sum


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
    ratio: tl.int32,
    aligned: tl.int32,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:
    sizes, out_strides = sizes_of(sizes), strides_of(out_strides)
    images, _, bins_high, bins_wide, _ = sizes
    regions = boxes, levels, level_count
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        box, rows, columns, depth = split_item(item, sizes, CHANNELS)
        sound, image, feature_map, edges = load_box(pyramid, regions, box, images)
        pixels, strides, height, width = feature_map
        down = axis_of(edges[0], edges[1], bins_high, tl.where(sound, height, 0), ratio, aligned)
        across = axis_of(edges[2], edges[3], bins_wide, width, ratio, aligned)
        extent = columns[1] - columns[0], depth[1] - depth[0]
        target = address(out, out_strides, box, 0, columns[0], depth[0]), out_strides, extent
        plane = address(pixels, strides, image, 0, 0, depth[0]), strides, extent[1]
        source = plane, reach(down, rows)[1], across, columns
        start = tl.where(sound, 0.0, float("nan"))
        window = uninitialized([BINS, ROWS, CHANNELS], tl.float32)
        if (down[2] > _PLAIN_SUM) | (across[2] > _PLAIN_SUM):
            _pool_rows(target, source, down, rows, window, start, IS_LONG=True)
        else:
            _pool_rows(target, source, down, rows, window, start, IS_LONG=False)


@triton.jit
def _pool_rows(
    target: tl.tuple,
    source: tl.tuple,
    down: tl.tuple,
    rows: tl.tuple,
    window: tensor,
    start: tensor,
    IS_LONG: constexpr,
) -> None:
    top = -window.shape[1]
    for i in range(rows[0], rows[1]):
        state = new_sum(tl.full([BINS, window.shape[2]], start, tl.float32), IS_LONG), window, top
        total, window, top = for_each_tap(down, i, (0, down[3]), _add_row, state, source)
        store_bins(target, i, value_of(total))


@triton.jit
def _add_row(
    state: tl.tuple, source: tl.tuple, y: tensor, weight: tensor, anchor: tensor
) -> tl.tuple:
    """Adds row `y` to the total. If the window does not hold that row, it is moved first."""
    total, window, top = state
    plane, bottom, across, columns = source
    ROWS: constexpr = window.shape[1]
    moves = (y < top) | (y >= top + ROWS)
    top = tl.where(moves, anchor, top)
    strip = strip_of(plane, top, bottom)
    for j in range(columns[0], tl.where(moves, columns[1], 0)):
        column = new_sum(tl.zeros([ROWS, window.shape[2]], tl.float32), len(total) > 1)
        column = for_each_tap(across, j, (0, across[3]), _add_column, column, strip)
        window = with_column(window, j - columns[0], value_of(column))
    return plus(total, window_row(window, y - top) * weight), window, top


@triton.jit
def _add_column(total: tl.tuple, strip: tl.tuple, x: tensor, weight: tensor, _: tensor) -> tl.tuple:
    return plus(total, load_column(strip, x, total[0].shape[0], total[0].shape[1]) * weight)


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
    ratio: tl.int32,
    aligned: tl.int32,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """out[y, x] += sum over j of across[j, x] * (sum over i of down[i, y] * grad[i, j])"""
    sizes, grad_strides = sizes_of(sizes), strides_of(grad_strides)
    images, _, bins_high, bins_wide, _ = sizes
    regions = boxes, levels, level_count
    for item in range(tl.program_id(0) % team, items, team):
        box, rows, columns, depth = split_item(item, sizes, CHANNELS)
        sound, image, feature_map, edges = load_box(pyramid, regions, box, images)
        pixels, strides, height, width = feature_map
        down = axis_of(edges[0], edges[1], bins_high, tl.where(sound, height, 0), ratio, aligned)
        across = axis_of(edges[2], edges[3], bins_wide, width, ratio, aligned)
        band, touched = band_of(image, images, height, team), reach(down, rows)
        bottom = tl.minimum(band[1], touched[1])
        extent = columns[1] - columns[0], depth[1] - depth[0]
        grads = address(grad, grad_strides, box, 0, columns[0], depth[0]), grad_strides, extent
        plane = address(pixels, strides, image, 0, 0, depth[0]), strides, extent[1]
        window = uninitialized([BINS, ROWS, CHANNELS], tl.float32)
        for top in range(tl.maximum(band[0], touched[0]), bottom, ROWS):
            span = top, tl.minimum(top + ROWS, bottom)
            window, end = _spread_down(window, grads, down, rows, span)
            for j in range(columns[0], tl.where(end > top, columns[1], 0)):
                given = strip_of(plane, top, end), window_column(window, j - columns[0])
                for_each_tap(across, j, (0, width), _spread_to_column, (top,), given)


@triton.jit
def _spread_down(
    window: tensor, grads: tl.tuple, down: tl.tuple, rows: tl.tuple, span: tl.tuple
) -> tl.tuple:
    """Returns the window for a `span` of rows, and the end of the rows that samples touch."""
    CHANNELS: constexpr = window.shape[2]
    for bin in range(grads[2][0]):
        window = with_column(window, bin, tl.zeros([window.shape[1], CHANNELS], tl.float32))
    end = span[0]
    for i in range(rows[0], rows[1]):
        first, last = reach(down, (i, i + 1))
        for _ in range(once_if((first < span[1]) & (last > span[0]))):
            given = load_bins(grads, i, CHANNELS).to(tl.float32), span[0]
            window, end = for_each_tap(down, i, span, _spread_to_row, (window, end), given)
    return window, end


@triton.jit
def _spread_to_row(
    state: tl.tuple, given: tl.tuple, y: tensor, weight: tensor, _: tensor
) -> tl.tuple:
    window, end = state
    values, top = given
    window = with_row(window, y - top, window_row(window, y - top) + values * weight)
    return window, tl.maximum(end, y + 1)


@triton.jit
def _spread_to_column(
    state: tl.tuple, given: tl.tuple, x: tensor, weight: tensor, _: tensor
) -> tl.tuple:
    strip, values = given
    pointers, mask = column_of(strip, x, values.shape[0], values.shape[1])
    tl.atomic_add(pointers, values * weight, mask)
    return state
