"""Helpers for the RoI pooling kernels: boxes, exact scalar arithmetic, and work items.

All tensors are [A, H, W, C] with dense channels, so that a transfer moves whole runs of channels. A
`pyramid` holds the feature maps, and `regions` holds the boxes: see `fused.pyramid`. A work item is
some rows of one box's bins, BINS bins wide and CHANNELS channels deep. A box is sound if its
coordinates are finite and its image index and level are valid.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import extract_slice, insert_slice

from ascend_ops.npu.fused.kernels.common import dense_copy, integer_of, load_unpadded, tile_at

BINS = constexpr(8)  # bins of one row that a program pools side by side


@triton.jit
def is_finite(value: tensor) -> tensor:
    return value - value == 0


@triton.jit
def floor(value: tensor) -> tensor:
    whole = value.to(tl.int32)
    return whole - (whole.to(tl.float32) > value).to(tl.int32)


@triton.jit
def ceil(value: tensor) -> tensor:
    whole = value.to(tl.int32)
    return whole + (whole.to(tl.float32) < value).to(tl.int32)


@triton.jit
def clamp(value: tensor, low: tensor, high: tensor) -> tensor:
    """Clamps `value` to [low, high]. NaN gives `low`."""
    return tl.where(value > low, tl.where(value < high, value, high), low)


@triton.jit
def pixels_between(a: tensor, b: tensor, margin: tensor, size: tensor) -> tl.tuple:
    """Returns the start and end of the pixels between two positions, allowing for rounding."""
    margin += 1e-6 * (tl.where(a < 0, -a, a) + tl.where(b < 0, -b, b))
    low, high = tl.where(a < b, a, b) - margin, tl.where(a < b, b, a) + margin
    limit = size.to(tl.float32)
    last = -clamp(-high, -limit, 0.0)  # negated, so that NaN gives the limit
    return clamp(low, 0.0, limit).to(tl.int32), tl.minimum(last.to(tl.int32) + 1, size)


@triton.jit
def per_bin(length: tensor, bins: tensor) -> tensor:
    """Returns `length / bins`, correctly rounded. An error of 1 ulp could move a bin by a pixel.

    No chip's division is known to be exact, so this divides integers. The quotient has 29 or 30
    bits, and its last bit is also set if there is a remainder. It then rounds to float32 as the
    true quotient does.
    """
    bits = length.to(tl.int32, bitcast=True)
    exponent = (bits >> 23) & 0xFF
    shift = (bins.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127 + 6
    dividend = ((bits & 0x7FFFFF) | 0x800000).to(tl.int64) << shift
    quotient = dividend // bins
    rounded = (quotient.to(tl.int32) | (quotient * bins != dividend).to(tl.int32)).to(tl.float32)
    size = rounded.to(tl.int32, bitcast=True) + ((exponent - 150 - shift) << 23)
    size = size.to(tl.float32, bitcast=True)
    is_ordinary = (exponent > 20) & (exponent < 0xFF)
    return tl.where(is_ordinary, tl.where(bits < 0, -size, size), length / bins)


@triton.jit
def at_level(levels: tl.tuple, level: tensor) -> tl.tuple:
    """Returns `levels[level]` for a tuple of tuples."""
    chosen = levels[0]
    for other in tl.static_range(1, len(levels)):
        chosen = _either(level == other, levels[other], chosen)
    return chosen


@triton.jit
def _either(is_first: tensor, first: tl.tuple, second: tl.tuple) -> tl.tuple:
    chosen: tl.tuple = ()
    for k in tl.static_range(len(first)):
        chosen += (tl.where(is_first, first[k], second[k]),)
    return chosen


@triton.jit
def map_at(pyramid: tl.tuple, level: tensor) -> tl.tuple:
    """Returns a feature map's first element, strides, (height, width) and two scales."""
    base, offset, outer, middle, inner, height, width, scale_y, scale_x = at_level(pyramid, level)
    size = integer_of(height).to(tl.int32), integer_of(width).to(tl.int32)
    return base + integer_of(offset), strides_of((outer, middle, inner)), size, (scale_y, scale_x)


@triton.jit
def level_of(regions: tl.tuple, box: tensor) -> tensor:
    """Returns the level of a box, or -1 if it is out of range."""
    _, levels, count = regions
    level = tl.cast(0, tl.int64)
    if count > 0:
        level = tl.load(levels + box)
        level = tl.where((level >= 0) & (level < count), level, -1)
    return level.to(tl.int32)


@triton.jit
def load_row(row: tensor, level: tensor, images: tensor) -> tl.tuple:
    """Returns whether a box is sound, its image, and its first four coordinates (0 if unsound)."""
    index, a, b = tl.load(row), tl.load(row + 1), tl.load(row + 2)
    c, d = tl.load(row + 3), tl.load(row + 4)
    sound = (index >= 0) & (index < images) & (level >= 0)
    image = tl.where(sound, index, 0.0).to(tl.int32)
    sound &= image.to(tl.float32) == index
    sound &= is_finite(a) & is_finite(b) & is_finite(c) & is_finite(d)
    return sound, image, [tl.where(sound, value, 0.0) for value in (a, b, c, d)]


@triton.jit
def load_box(pyramid: tl.tuple, regions: tl.tuple, box: tensor, images: tensor) -> tl.tuple:
    """Returns whether an upright box is sound, its image, its feature map, and its edges there."""
    level = level_of(regions, box)
    first, strides, size, scale = map_at(pyramid, level)
    sound, image, corners = load_row(regions[0] + box.to(tl.int64) * 5, level, images)
    x1, y1, x2, y2 = corners
    edges = y1 * scale[0], y2 * scale[0], x1 * scale[1], x2 * scale[1]
    return sound, image, (first, strides, size[0], size[1]), edges


@triton.jit
def strides_of(strides: tl.tuple) -> tl.tuple:
    return integer_of(strides[0]), integer_of(strides[1]), integer_of(strides[2])


@triton.jit
def sizes_of(sizes: tl.tuple) -> tl.tuple:
    """Unpacks (images, channels, bins down, bins across, rows of bins per item)."""
    return [integer_of(size).to(tl.int32) for size in sizes]


@triton.jit
def split_item(item: tensor, sizes: tl.tuple, CHANNELS: constexpr) -> tl.tuple:
    """Returns an item's box, and (start, end) of its bin rows, bin columns and channels."""
    _, channels, bins_high, bins_wide, item_rows = sizes
    item, depth = _next_range(item, channels, CHANNELS)
    item, columns = _next_range(item, bins_wide, BINS)
    box, rows = _next_range(item, bins_high, item_rows)
    return box, rows, columns, depth


@triton.jit
def _next_range(item: tensor, size: tensor, step: tensor) -> tl.tuple:
    parts = tl.cdiv(size, step)
    start = item % parts * step
    return item // parts, (start, tl.minimum(start + step, size))


@triton.jit
def band_of(image: tensor, images: tensor, height: tensor, team: tensor) -> tl.tuple:
    """Returns the start and end of the rows of an image to which this program adds gradients.

    Programs form teams. Each team processes all items, but adds only to its own band of rows, which
    are counted through all images. Usually there is one team. In deterministic mode, a team has at
    most one program for each block of channels, so that a single core adds to each sum.
    """
    band_rows = tl.cdiv(images * height, tl.num_programs(0) // team)
    first = tl.program_id(0) // team * band_rows - image * height
    return tl.maximum(first, 0), tl.minimum(first + band_rows, height)


@triton.jit
def address(
    origin: tensor, strides: tl.tuple, outer: tensor, row: tensor, column: tensor, channel: tensor
) -> tensor:
    outer_stride, row_stride, column_stride = strides
    offset = tl.cast(outer, tl.int64) * outer_stride + tl.cast(row, tl.int64) * row_stride
    return origin + offset + tl.cast(column, tl.int64) * column_stride + channel


@triton.jit
def strip_of(plane: tl.tuple, top: tensor, bottom: tensor) -> tl.tuple:
    """Returns some rows of a `plane`, which is an image's (first pixel, strides, channels)."""
    first, strides, channels = plane
    return first + top.to(tl.int64) * strides[1], strides, bottom - top, channels


@triton.jit
def column_of(strip: tl.tuple, x: tensor, ROWS: constexpr, CHANNELS: constexpr) -> tl.tuple:
    first, strides, rows, channels = strip
    return tile_at(
        first + x.to(tl.int64) * strides[2], strides[1], (rows, channels), (ROWS, CHANNELS)
    )


@triton.jit
def load_column(strip: tl.tuple, x: tensor, ROWS: constexpr, CHANNELS: constexpr) -> tensor:
    pointers, mask = column_of(strip, x, ROWS, CHANNELS)
    return load_unpadded(pointers, mask).to(tl.float32)


@triton.jit
def _bins_of(bins: tl.tuple, i: tensor, CHANNELS: constexpr) -> tl.tuple:
    """Returns the pointers and mask of row `i`. `bins` is (first, strides, (count, channels))."""
    first, strides, extent = bins
    first += tl.cast(i, tl.int64) * strides[1]
    return tile_at(first, strides[2], extent, (BINS, CHANNELS))


@triton.jit
def load_bins(bins: tl.tuple, i: tensor, CHANNELS: constexpr) -> tensor:
    pointers, mask = _bins_of(bins, i, CHANNELS)
    return load_unpadded(pointers, mask)


@triton.jit
def store_bins(bins: tl.tuple, i: tensor, values: tensor) -> None:
    pointers, mask = _bins_of(bins, i, values.shape[1])
    tl.store(pointers, dense_copy(values), mask)


# A sum is a tuple of the total and, for a long sum, its accumulated rounding error.


@triton.jit
def new_sum(start: tensor, IS_LONG: constexpr) -> tl.tuple:
    return (start, tl.zeros_like(start)) if IS_LONG else (start,)


@triton.jit
def plus(sum: tl.tuple, term: tensor) -> tl.tuple:
    total = sum[0] + term
    return (total, sum[1] + (term - (total - sum[0]))) if len(sum) > 1 else (total,)


@triton.jit
def value_of(sum: tl.tuple) -> tensor:
    return tl.where(is_finite(sum[1]), sum[0] + sum[1], sum[0]) if len(sum) > 1 else sum[0]


# A window is [BINS, ROWS, CHANNELS]: some rows of the feature map, each pooled across into bins.


@triton.jit
def window_row(window: tensor, row: tensor) -> tensor:
    CHANNELS: constexpr = window.shape[2]
    part = extract_slice(window, [0, row, 0], [BINS, 1, CHANNELS], [1, 1, 1])
    return part.reshape(BINS, CHANNELS)


@triton.jit
def with_row(window: tensor, row: tensor, values: tensor) -> tensor:
    CHANNELS: constexpr = window.shape[2]
    return insert_slice(window, values[:, None, :], [0, row, 0], [BINS, 1, CHANNELS], [1, 1, 1])


@triton.jit
def window_column(window: tensor, bin: tensor) -> tensor:
    ROWS: constexpr = window.shape[1]
    CHANNELS: constexpr = window.shape[2]
    part = extract_slice(window, [bin, 0, 0], [1, ROWS, CHANNELS], [1, 1, 1])
    return part.reshape(ROWS, CHANNELS)


@triton.jit
def with_column(window: tensor, bin: tensor, values: tensor) -> tensor:
    ROWS: constexpr = window.shape[1]
    CHANNELS: constexpr = window.shape[2]
    return insert_slice(window, values[None, :, :], [bin, 0, 0], [1, ROWS, CHANNELS], [1, 1, 1])
