"""The overlaps of upright boxes, for `sweep`.

Boxes are the columns of an int32 table. Its rows are the bits of float32 x1, y1, x2, y2 and area,
and then the two halves of the category.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import kernel, larger, smaller
from ascend_ops.npu.fused.kernels.sweep import GROUP, bit_value, kept_so_far, store_sort_keys

_IN_DOUBT = constexpr(2.0**20)  # more than the bits of any word add up to


@kernel
def prepare(
    boxes: tensor,
    scores: tensor,
    categories: tensor,
    table: tensor,
    keys: tensor,
    length: tl.int32,
    box_stride: tl.int64,
    coordinate_stride: tl.int64,
    score_stride: tl.int64,
    category_stride: tl.int64,
    category_words: tl.int32,
    TILE: constexpr,
) -> None:
    """Fills `table` and the sort's `keys` from the arguments, in whatever layout they came.

    A category is up to two words, of which the last becomes its high half.
    """
    for first in range(tl.program_id(0) * TILE, length, tl.num_programs(0) * TILE):
        store_sort_keys(keys, scores, score_stride, length, first, TILE)

        places = first + tl.arange(0, TILE)
        inside = places < length
        x1, y1, x2, y2 = [
            tl.load(boxes + places * box_stride + column * coordinate_stride, inside).to(tl.float32)
            for column in (0, 1, 2, 3)
        ]
        floats = x1, y1, x2, y2, (x2 - x1) * (y2 - y1)
        for row in tl.static_range(5):
            tl.store(table + row * length + places, floats[row], inside)

        for word in range(2):
            source = categories + word + places * category_stride
            present = places < tl.where(word < category_words, length, 0)
            values = tl.load(source, present, other=0).to(tl.float32)
            tl.store(table + (5 + (word + category_words) % 2) * length + places, values, inside)


@kernel
def mark_overlaps(
    overlaps: tensor,
    kept: tensor,
    count: tensor,
    start: tl.int32,
    size: tl.int32,
    limit: tl.int32,
    table: tensor,
    sorted_table: tensor,
    length: tl.int32,
    negative_zero: tensor,
    below: tl.float32,
    above: tl.float32,
    lift: tl.float32,
    head: tl.float32,
    middle: tl.float32,
    tail: tl.float32,
    BLOCK: constexpr,
    TILE: constexpr,
) -> None:
    """Fills `overlaps` as `sweep` reads it. Each program takes a share of the groups.

    `negative_zero` is the high half of a category that equals 0, or None without categories. The
    last six values are a `Threshold`, as the route defines it.
    """
    share, shares = tl.program_id(0), tl.num_programs(0)
    threshold = below, above, lift, head, middle, tail
    layout = length, negative_zero
    block = sorted_table + start
    total = kept_so_far(count, start)
    for left in range(0, tl.where(total < limit, size, 0), TILE):
        columns = left + tl.arange(0, TILE)
        boxes = _load_boxes(block + columns, columns < size, layout)

        removed = tl.zeros([TILE], tl.float32)
        for first in range(share * GROUP, total, shares * GROUP):
            group = table, kept + first, total - first
            removed += tl.abs(_words(boxes, group, layout, threshold))
        tl.store(overlaps + share * BLOCK + columns, smaller(removed, 1.0).to(tl.int16))

        for first in range(share * GROUP, tl.minimum(left + TILE, size), shares * GROUP):
            words = _words(boxes, (block + first, None, size - first), layout, threshold)
            tl.store(overlaps + (shares + first // GROUP) * BLOCK + columns, words.to(tl.int16))


@triton.jit
def _load_boxes(columns: tensor, inside: tensor, layout: tl.tuple) -> tl.tuple:
    length, negative_zero = layout
    other = None if inside is None else 0
    rows = [tl.load(columns + row * length, inside, other) for row in (0, 1, 2, 3, 4, 5, 6)]
    x1, y1, x2, y2, area = [bits.to(tl.float32, bitcast=True) for bits in rows[:5]]
    low, high = rows[5:]
    if negative_zero is not None:
        high = tl.where((low == 0) & (high == negative_zero), 0, high)
    return x1, y1, x2, y2, area, low, high


@triton.jit
def _words(boxes: tl.tuple, group: tl.tuple, layout: tl.tuple, threshold: tl.tuple) -> tensor:
    """For each of `boxes`, a bit for each box of `group` that overlaps it.

    `group` is a table, the indices of its columns or None for the first, and how many are left.
    """
    words = _add_bits(boxes, group, layout, threshold, EXACT=False)
    if tl.max(words, propagate_nan=True) > _IN_DOUBT / 2:
        words = _add_bits(boxes, group, layout, threshold, EXACT=True)
    return words


@triton.jit
def _add_bits(
    boxes: tl.tuple, group: tl.tuple, layout: tl.tuple, threshold: tl.tuple, EXACT: constexpr
) -> tensor:
    table, indices, size = group
    below, above = threshold[:2]
    words = tl.zeros_like(boxes[0])
    for place in range(tl.minimum(size, GROUP)):
        column = place if indices is None else tl.load(indices + place)
        box = _load_boxes(table + column, None, layout)
        shared, union = _shared_and_union(boxes, box)
        # Rounding keeps order, so one product each way decides all but the closest calls.
        is_above = shared > union * above
        may_be_above = (shared >= union * below) & (shared > 0)
        if EXACT:
            is_above |= may_be_above & _rounds_above(shared, union, threshold)
            bits = tl.where(is_above, bit_value(place), 0.0)
        else:
            bits = tl.where(is_above, bit_value(place), tl.where(may_be_above, _IN_DOUBT, 0.0))
        if layout[1] is not None:  # there are categories
            bits = tl.where((boxes[5] == box[5]) & (boxes[6] == box[6]), bits, 0.0)
        words += bits
    return words


@triton.jit
def _shared_and_union(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    width = larger(smaller(a[2], b[2]) - larger(a[0], b[0]), 0.0)
    height = larger(smaller(a[3], b[3]) - larger(a[1], b[1]), 0.0)
    shared = width * height
    # Only an inverted box makes a union negative. It shares nothing, so the quotient is still 0.
    return shared, tl.abs(a[4] + b[4] - shared)


@triton.jit
def _rounds_above(shared: tensor, union: tensor, threshold: tl.tuple) -> tensor:
    """Whether `shared / union`, correctly rounded, is above the threshold.

    The chip's division may be off in the last place, so this takes the sign of the remainder at the
    point where rounding flips. Factors have 12 bits at most, which makes every product exact.
    """
    lift, head, middle, tail = threshold[2:]
    scale = tl.where(union < 1, 2.0**100, 1.0)  # nor may a product underflow
    shared, union = shared * scale * lift * lift, union * scale
    high = (union.to(tl.int32, bitcast=True) & -0x1000).to(tl.float32, bitcast=True)
    low = union - high
    return shared - high * head - low * head - high * middle - low * middle > union * tail
