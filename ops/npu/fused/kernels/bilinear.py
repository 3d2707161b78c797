"""Bilinear sampling for ms_deform_attn and deform_conv2d.

    sample = sum over the four taps of share[tap] * table[entry : entry + 2].view(4, CHANNELS)[tap]

The table is a float32 copy of a feature map in which a sample's four taps are adjacent, so that one
transfer fetches them and no tap needs a bounds check. For each slab of CHANNELS channels it has

    table[ZEROS + (y + 1) * (width + 1) + x] = map[y, x], map[y + 1, x]

for y from -1 to height - 1 and x from 0 to width, with zeros outside the feature map. The zeros
that end a row also serve as x = -1 of the next row. Further levels follow in the same way. A sample
with no tap on the feature map reads the ZEROS entries at the start.

Taps are in the order top left, bottom left, top right, bottom right. Positions are tiles of
[SAMPLES, lanes], where a lane is a query or an output pixel.
"""

import triton
import triton.language as tl
from triton.language.extra.cann.extension import (
    extract_slice,
    get_element,
    insert_slice,
    multibuffer,
    parallel,
)

from ascend_ops.npu.fused import bilinear
from ascend_ops.npu.fused.kernels.common import (
    integer_of,
    kept_for_scalars,
    kernel,
    load_unpadded,
    tile_at,
    uninitialized,
)

CHANNELS = tl.constexpr(bilinear.CHANNELS)
ZEROS = tl.constexpr(bilinear.ZEROS)
LANES = tl.constexpr(bilinear.LANES)
BACKWARD_LANES = tl.constexpr(bilinear.BACKWARD_LANES)
ENTRY = tl.constexpr(2 * CHANNELS)  # floats per table entry
SAMPLES = tl.constexpr(16)
_STRIP = tl.constexpr(64)  # pixels of a row that are copied to or from the table at once


@triton.jit
def store_tile(first: tl.tensor, stride: tl.tensor, used: tl.tuple, tile: tl.tensor) -> None:
    pointers, inside = tile_at(first, stride, used, tile.shape)
    tl.store(pointers, tile, inside)


@triton.jit
def level_shape(shapes: tl.tuple, level: tl.tensor) -> tl.tuple:
    height, width = shapes[0], shapes[1]
    for other in tl.static_range(1, len(shapes) // 2):
        height = tl.where(level == other, shapes[2 * other], height)
        width = tl.where(level == other, shapes[2 * other + 1], width)
    return integer_of(height).to(tl.int32), integer_of(width).to(tl.int32)


@triton.jit
def _split_strip(item: tl.tensor, rows: tl.tensor, columns: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    """Returns a strip's row, first column, slab, offset in the feature maps, and channels."""
    pixels, heads, depth = sizes
    across, slabs = tl.cdiv(columns, _STRIP), tl.cdiv(depth, CHANNELS)
    slab = item // (across * rows)
    image, head, channel = slab // slabs // heads, slab // slabs % heads, slab % slabs * CHANNELS
    start = (image * pixels * heads + head) * depth + channel
    return item // across % rows, item % across * _STRIP, slab, start, depth - channel


@kernel
def fill_table(
    table: tl.tensor,
    maps: tl.tensor,
    shapes: tl.tuple,
    levels: tl.int32,
    all_slabs: tl.int32,
    entries: tl.int32,
    pixels: tl.int32,
    heads: tl.int32,
    depth: tl.int32,
) -> None:
    """Fills `table` from `maps`, which is [images, pixels, heads, depth]."""
    pixel, entry, stride, sizes = 0, 0, heads * depth, (pixels, heads, depth)
    for level in range(-1, levels):
        height, width = level_shape(shapes, level)
        # Level -1 writes the zeros at the start, as the table of a feature map without rows.
        height, width = tl.where(level < 0, 0, height), tl.where(level < 0, ZEROS - 1, width)
        items = all_slabs * (height + 1) * tl.cdiv(width + 1, _STRIP)
        for item in range(tl.program_id(0), items, tl.num_programs(0)):
            row, x, slab, start, channels = _split_strip(item, height + 1, width + 1, sizes)
            target = table + (slab * entries + entry + row * (width + 1) + x) * ENTRY
            for half in tl.static_range(2):
                y = row - 1 + half
                source = maps + start + (pixel + y * width + x) * stride
                used = tl.where((y >= 0) & (y < height), width - x, 0), channels
                pointers, inside = tile_at(source, stride, used, (_STRIP, CHANNELS))
                strip = tl.load(pointers, inside, 0).to(tl.float32)
                store_tile(target + half * CHANNELS, ENTRY, (width + 1 - x, CHANNELS), strip)
        pixel += height * width
        entry += (height + 1) * (width + 1)


@kernel
def fold_table(
    table: tl.tensor,
    maps: tl.tensor,
    shapes: tl.tuple,
    levels: tl.int32,
    all_slabs: tl.int32,
    entries: tl.int32,
    pixels: tl.int32,
    heads: tl.int32,
    depth: tl.int32,
) -> None:
    """Computes the gradient of `fill_table`: each pixel gets the sum of its two table entries."""
    pixel, entry, stride, sizes = 0, ZEROS + 0, heads * depth, (pixels, heads, depth)
    for level in range(levels):
        height, width = level_shape(shapes, level)
        items = all_slabs * height * tl.cdiv(width, _STRIP)
        for item in range(tl.program_id(0), items, tl.num_programs(0)):
            y, x, slab, start, channels = _split_strip(item, height, width, sizes)
            above = table + (slab * entries + entry + y * (width + 1) + x) * ENTRY
            below, used = above + (width + 1) * ENTRY, (width - x, CHANNELS)
            strip = load_unpadded(*tile_at(above + CHANNELS, ENTRY, used, (_STRIP, CHANNELS)))
            strip += load_unpadded(*tile_at(below, ENTRY, used, (_STRIP, CHANNELS)))
            target = maps + start + (pixel + y * width + x) * stride
            store_tile(target, stride, (width - x, channels), strip)
        pixel += height * width
        entry += (height + 1) * (width + 1)


@triton.jit
def locate(
    y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor, start: tl.tensor
) -> tl.tuple:
    """Returns each sample's offset in a slab's table, and its fractions in y and x.

    All arguments are floats. `start` is the level's first entry. A non-finite position counts as
    outside the feature map, and its fraction is NaN.
    """
    top, left = tl.floor(y), tl.floor(x)
    on_map = (top >= -1) & (top < height) & (left >= -1) & (left < width)
    entry = tl.where(on_map, (top + 1) * (width + 1) + left + start, 0.0)
    return kept_for_scalars(entry.to(tl.int32) * ENTRY), y - top, x - left


@triton.jit
def tap_shares(down: tl.tensor, across: tl.tensor, weight: tl.tensor) -> tl.tuple:
    left, right = (1 - across) * weight, across * weight
    return (1 - down) * left, down * left, (1 - down) * right, down * right


@triton.jit
def _room_for_taps(places: tl.tensor) -> tl.tensor:
    """Allocates [lanes, 4 * CHANNELS], double-buffered so that transfers overlap vector work."""
    room = uninitialized([places.shape[1], 2 * ENTRY], tl.float32)
    multibuffer(room, 2)
    return room


@triton.jit
def fetch(table: tl.tensor, places: tl.tensor, sample: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Loads the taps of one sample for the first `count` lanes."""
    taps = _room_for_taps(places)
    for lane in parallel(count):  # in a `range`, each transfer would wait for the one before
        row = tl.load(table + get_element(places, (sample, lane)) + tl.arange(0, 2 * ENTRY))
        taps = insert_slice(taps, row[None, :], (lane, 0), (1, 2 * ENTRY), (1, 1))
    return taps


@triton.jit
def _tap(taps: tl.tensor, TAP: tl.constexpr) -> tl.tensor:
    return extract_slice(taps, (0, TAP * CHANNELS), (taps.shape[0], CHANNELS), (1, 1))


@triton.jit
def _of_sample(tile: tl.tensor, sample: tl.tensor) -> tl.tensor:
    """Returns row `sample` of `tile` as [lanes, 1]."""
    lanes: tl.constexpr = tile.shape[1]
    return extract_slice(tile.reshape(SAMPLES * lanes), (sample * lanes,), (lanes,), (1,))[:, None]


@triton.jit
def blend(taps: tl.tensor, shares: tl.tuple, sample: tl.tensor) -> tl.tensor:
    """Returns the weighted sum of one sample's four taps, as [lanes, CHANNELS]."""
    total = _tap(taps, 0) * _of_sample(shares[0], sample)
    for tap in tl.static_range(1, 4):
        total += _tap(taps, tap) * _of_sample(shares[tap], sample)
    return total


@triton.jit
def spread(
    by_table: tl.tensor,
    places: tl.tensor,
    shares: tl.tuple,
    grad: tl.tensor,
    sample: tl.tensor,
    count: tl.tensor,
) -> None:
    """Adds the gradient of `fetch` and `blend` to `by_table`.

    Each lane is a separate atomic addition, and the vendor's library finishes one before it starts
    the next. Lanes may therefore share an address, and one program's additions have a fixed order.
    """
    terms = _room_for_taps(places)
    for tap in tl.static_range(4):
        term = grad * _of_sample(shares[tap], sample)
        terms = insert_slice(terms, term, (0, tap * CHANNELS), term.shape, (1, 1))
    for lane in parallel(count):
        place = get_element(places, (sample, lane))
        if place != 0:  # 0 is outside the map, where all cores would queue for one address
            row = extract_slice(terms, (lane, 0), (1, 2 * ENTRY), (1, 1)).reshape(2 * ENTRY)
            tl.atomic_add(by_table + place + tl.arange(0, 2 * ENTRY), row)


@triton.jit
def zero_dots() -> tl.tuple:
    """Returns zeroed sums for the dot products of each tap's channels with the gradient."""
    zeros = tl.zeros([SAMPLES, BACKWARD_LANES], tl.float32)
    return zeros, zeros, zeros, zeros


@triton.jit
def add_dots(dots: tl.tuple, taps: tl.tensor, grad: tl.tensor, sample: tl.tensor) -> tl.tuple:
    return (
        _add_to_row(dots[0], sample, tl.sum(_tap(taps, 0) * grad, 1)),
        _add_to_row(dots[1], sample, tl.sum(_tap(taps, 1) * grad, 1)),
        _add_to_row(dots[2], sample, tl.sum(_tap(taps, 2) * grad, 1)),
        _add_to_row(dots[3], sample, tl.sum(_tap(taps, 3) * grad, 1)),
    )


@triton.jit
def _add_to_row(tile: tl.tensor, row: tl.tensor, values: tl.tensor) -> tl.tensor:
    total = extract_slice(tile, (row, 0), (1, BACKWARD_LANES), (1, 1)) + values[None, :]
    return insert_slice(tile, total, (row, 0), (1, BACKWARD_LANES), (1, 1))


@triton.jit
def slopes(dots: tl.tuple, down: tl.tensor, across: tl.tensor) -> tl.tuple:
    """Returns the bilinear sum of the four `dots`, and its derivatives by y and by x."""
    top_left, bottom_left, top_right, bottom_right = dots
    up, back = 1 - down, 1 - across
    left, right = top_left * up + bottom_left * down, top_right * up + bottom_right * down
    by_y = (bottom_left - top_left) * back + (bottom_right - top_right) * across
    by_x = (top_right - top_left) * up + (bottom_right - bottom_left) * down
    return left * back + right * across, by_y, by_x
