"""roi_align's kernels. They blend rows first, and then weigh the columns of a window.

A cell that no sample touches is left out, not weighed by 0, so that its inf or NaN stays there.
A cell that a sample touches with weight 0 does count, as on the CPU: 0 * inf is NaN.
"""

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
    is_finite,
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

_PLAIN_SUM = constexpr(16)  # rows of samples added before a compensated step
_WHOLE = constexpr(2.0**23)  # every float32 from here on


@triton.jit
def _axis(
    low: tensor, high: tensor, bins: tensor, size: tensor, ratio: tensor, aligned: tensor
) -> tl.tuple:
    """The first edge, a bin's length, its samples as a float, and the map's size."""
    shift = tl.where(aligned != 0, 0.5, 0.0)
    low, high = low - shift, high - shift
    step = per_bin(tl.where((aligned == 0) & (high - low < 1), 1.0, high - low), bins)
    adaptive = tl.where(step < _WHOLE, ceil(clamp(step, 0.0, _WHOLE)).to(tl.float32), step)
    samples = tl.where(is_finite(step), tl.where(ratio > 0, ratio.to(tl.float32), adaptive), 0.0)
    return low, step, samples, size


@triton.jit
def _position(axis: tl.tuple, bin: tensor, sample: tensor) -> tensor:
    low, step, samples, _ = axis
    return low + tl.cast(bin, tl.float32) * step + (sample + 0.5) * step / samples


@triton.jit
def _samples_near(axis: tl.tuple, bin: tensor, first: tensor, cells: tensor) -> tl.tuple:
    """How many of a bin's samples to skip, and to visit, to meet all that touch some cells."""
    low, step, samples, _ = axis
    # Adaptive samples are over half a cell apart, so few of a huge bin's are near.
    most = 2 * cells + 12
    is_huge = (samples > most) & (samples >= step) & (samples <= step + 1)
    before = (first - 1 - (low + tl.cast(bin, tl.float32) * step)) / (step / samples) - 2
    before = clamp(before, 0.0, samples)
    whole = tl.where(
        before < _WHOLE, clamp(before, 0.0, _WHOLE).to(tl.int32).to(tl.float32), before
    )
    return tl.where(is_huge, whole, 0.0), tl.where(
        is_huge, most, clamp(samples, 0.0, _WHOLE).to(tl.int32)
    )


@triton.jit
def _taps(axis: tl.tuple, bin: tensor, sample: tensor) -> tl.tuple:
    """Whether a sample is on the map, its two cells, and their shares of the bin."""
    _, _, samples, size = axis
    position = _position(axis, bin, sample)
    on_map = (position >= -1) & (position <= size) & (sample < samples)
    position = clamp(position, 0.0, size.to(tl.float32))
    below = tl.minimum(position.to(tl.int32), size - 1)
    above = tl.minimum(below + 1, size - 1)
    fraction = tl.where(above > below, position - below.to(tl.float32), 0.0)
    return on_map, below, above, (1 - fraction) / samples, fraction / samples


@triton.jit
def _reach(axis: tl.tuple, bin: tensor) -> tl.tuple:
    """The first cell that a bin's samples touch, and the end."""
    _, _, samples, size = axis
    a, b = _position(axis, bin, 0.0), _position(axis, bin, samples - 1)
    limit = size.to(tl.float32)
    first = floor(clamp(tl.where(a < b, a, b), 0.0, limit))
    last = floor(clamp(tl.where(a < b, b, a), 0.0, limit))
    return tl.minimum(first, size - 1), tl.minimum(last + 2, size)


@triton.jit
def _column_weights(across: tl.tuple, j: tensor, x: tensor) -> tl.tuple:
    """[BINS, WINDOW] from bin `j` and column `x`: weights, and 1 where a sample's weight is 0."""
    bin, lane = (
        (j + tl.arange(0, BINS)).to(tl.float32),
        tl.arange(0, WINDOW).to(tl.float32)[None, :],
    )
    weights, grazed = tl.zeros([BINS, WINDOW], tl.float32), tl.zeros([BINS, WINDOW], tl.float32)
    skipped, visits = _samples_near(across, bin, x, WINDOW)
    for sample in range(visits):
        on_map, below, above, low, high = _taps(across, bin, skipped + sample)
        at_below = tl.where(on_map, (below - x).to(tl.float32), -1.0)[:, None] == lane
        at_above = tl.where(on_map, (above - x).to(tl.float32), -1.0)[:, None] == lane
        weights += tl.where(at_below, low[:, None], 0.0) + tl.where(at_above, high[:, None], 0.0)
        grazed = tl.where(at_above & (high[:, None] == 0), 1.0, grazed)
    return weights, grazed


@triton.jit
def _weighed(values: tensor, table: tl.tuple, bin: tensor) -> tensor:
    """[WINDOW, CHANNELS]: `values` times one bin's row of `_column_weights`."""
    here = positions(BINS) == tl.cast(bin, tl.float32)
    weight = tl.sum(tl.where(here, table[0], 0.0), 0)[:, None]
    grazed = tl.sum(tl.where(here, table[1], 0.0), 0)[:, None]
    return tl.where(weight > 0, values * weight, 0.0) + tl.where(grazed > 0, values * 0.0, 0.0)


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
    ratio: tl.int32,
    aligned: tl.int32,
    CHANNELS: constexpr,
) -> None:
    """An item is a block of one box's bins and channels, taken a window of columns at a time."""
    images, height, width, channels, bins_high, bins_wide = sizes_of(sizes)
    out_strides, map_strides = strides_of(out_strides), strides_of(map_strides)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        box, first_i, j, c = split_item(item, bins_high, bins_wide, channels, BINS, BINS, CHANNELS)
        sound, image, edges = load_box(boxes, box, images, scale_y, scale_x)
        down = _axis(edges[0], edges[1], bins_high, height, ratio, aligned)
        across = _axis(edges[2], edges[3], bins_wide, width, ratio, aligned)
        plane = address(map, map_strides, image, 0, 0, c), map_strides, channels - c
        end_j = tl.minimum(j + BINS, bins_wide)
        while j < end_j:
            count, left, right = _bins_in_window(across, j, end_j)
            right = tl.where(sound & (height > 0) & (width > 0), right, left)
            table, table_at = _column_weights(across, j, left), left
            zeros = tl.zeros([WINDOW, CHANNELS], tl.float32)
            held = zeros, -1, zeros, -1
            for i in range(first_i, tl.minimum(first_i + BINS, bins_high)):
                sums = (
                    tl.zeros([BINS, CHANNELS], tl.float32),
                    tl.zeros([BINS, CHANNELS], tl.float32),
                )
                for x in range(left, right, WINDOW):
                    if x != table_at:
                        table, table_at = _column_weights(across, j, x), x
                        held = held[0], -1, held[2], -1
                    sums, held = _add_window(sums, held, plane, down, i, table, count, x, right)
                means = sums[0] + tl.where(sound, 0.0, float("nan"))
                first = address(out, out_strides, box, i, j, c)
                store_run(first, out_strides, means, count, channels - c)
            j += count


@triton.jit
def _bins_in_window(across: tl.tuple, j: tensor, end_j: tensor) -> tl.tuple:
    """As many bins from `j` as lie in one window, or a single wider one; and their columns."""
    left, right = _reach(across, j)
    count, fits = 1, right <= left + WINDOW
    while fits & (j + count < end_j):
        first, end = _reach(across, j + count)
        fits = (first >= left) & (end <= left + WINDOW)
        right, count = tl.where(fits, tl.maximum(right, end), right), count + fits.to(tl.int32)
    return count, left, right


@triton.jit
def _add_window(
    sums: tl.tuple,
    held: tl.tuple,
    plane: tl.tuple,
    down: tl.tuple,
    i: tensor,
    table: tl.tuple,
    count: tensor,
    x: tensor,
    right: tensor,
) -> tl.tuple:
    """Adds a window's share to a row of bins. `sums` are Kahan's: the totals and their excess."""
    totals, excess = sums
    skipped, visits = _samples_near(down, i, 0, down[3])
    is_touched = tl.max(tl.max(table[0], 0), 0) + tl.max(tl.max(table[1], 0), 0) > 0
    for first in range(0, tl.where(is_touched, visits, 0), _PLAIN_SUM):
        blend = tl.zeros(held[0].shape, tl.float32)
        for sample in range(first, tl.minimum(first + _PLAIN_SUM, visits)):
            on_map, below, above, low, high = _taps(down, i, skipped + sample)
            if on_map:
                held = _hold_rows(held, plane, below, above, x, right)
                blend += held[0] * low + held[2] * high
        shares = excess * -1.0
        for bin in range(count):
            share = tl.sum(_weighed(blend, table, bin), 0)[None, :]
            shares += tl.where(positions(BINS) == tl.cast(bin, tl.float32), share, 0.0)
        excess = (totals + shares) - totals - shares
        totals, excess = totals + shares, tl.where(is_finite(excess), excess, 0.0)
    return (totals, excess), held


@triton.jit
def _hold_rows(
    held: tl.tuple, plane: tl.tuple, below: tensor, above: tensor, x: tensor, right: tensor
) -> tl.tuple:
    """A sample's two rows, each with its number. The last sample's are not read again."""
    origin, strides, channels = plane
    upper, upper_at, lower, lower_at = held
    CHANNELS: constexpr = upper.shape[1]
    if below == lower_at:
        upper = lower
    elif below != upper_at:
        first = address(origin, strides, 0, below, x, 0)
        upper = load_run(first, strides, right - x, channels, 0.0, CHANNELS)
    if above != lower_at:
        first = address(origin, strides, 0, above, x, 0)
        lower = load_run(first, strides, right - x, channels, 0.0, CHANNELS)
    return upper, below, lower, above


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
    ratio: tl.int32,
    aligned: tl.int32,
    CHANNELS: constexpr,
) -> None:
    settings = (grad, strides_of(grad_strides)), ratio, aligned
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
    """Spreads each row of bins that meets the tile over its columns, and that over its rows."""
    grads, ratio, aligned = settings
    _, height, width, channels, bins_high, bins_wide = sizes
    y, x, c = corner
    CHANNELS: constexpr = runs[0].shape[1]
    down = _axis(edges[0], edges[1], bins_high, height, ratio, aligned)
    across = _axis(edges[2], edges[3], bins_wide, width, ratio, aligned)
    for first_j in range(0, bins_wide, BINS):
        table = _column_weights(across, first_j, x)
        for i in range(bins_high):
            top, bottom = _reach(down, i)
            if (top < y + ROWS) & (bottom > y):
                spread = tl.zeros([WINDOW, CHANNELS], tl.float32)
                for j in range(first_j, tl.minimum(first_j + BINS, bins_wide)):
                    left, right = _reach(across, j)
                    if (left < x + WINDOW) & (right > x):
                        grad = load_cell(address(*grads, box, i, j, c), channels - c, CHANNELS)
                        spread += _weighed(grad.to(tl.float32), table, j - first_j)
                skipped, visits = _samples_near(down, i, y, ROWS)
                for sample in range(visits):
                    taps = _taps(down, i, skipped + sample)
                    runs = (
                        _accept(runs[0], spread, taps, y),
                        _accept(runs[1], spread, taps, y + 1),
                        _accept(runs[2], spread, taps, y + 2),
                        _accept(runs[3], spread, taps, y + 3),
                    )
    return runs


@triton.jit
def _accept(run: tensor, spread: tensor, taps: tl.tuple, row: tensor) -> tensor:
    on_map, below, above, low, high = taps
    if on_map & (below == row):
        run += spread * low
    if on_map & (above == row):
        run += spread * high
    return run
