"""The overlaps of upright boxes, for `sweep`. Their table's floats are x1, y1, x2, y2 and area."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import kernel, larger, smaller
from ascend_ops.npu.fused.kernels.marks import (
    group_size,
    in_one_category,
    load_member,
    mark_block,
    store_categories,
)
from ascend_ops.npu.fused.kernels.sweep import bit_value, store_sort_keys

FIELDS = constexpr(5)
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
    """Fills `table` and the sort's `keys` from the arguments, in whatever layout they came."""
    for first in range(tl.program_id(0) * TILE, length, tl.num_programs(0) * TILE):
        store_sort_keys(keys, scores, score_stride, length, first, TILE)

        places = first + tl.arange(0, TILE)
        inside = places < length
        x1, y1, x2, y2 = [
            tl.load(boxes + places * box_stride + column * coordinate_stride, inside).to(tl.float32)
            for column in (0, 1, 2, 3)
        ]
        floats = x1, y1, x2, y2, (x2 - x1) * (y2 - y1)
        for row in tl.static_range(FIELDS):
            tl.store(table + row * length + places, floats[row], inside)

        source = categories, category_stride, category_words
        store_categories(table + FIELDS * length, source, places, length)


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
    """See `mark_block`. The last six values are a `Threshold`, as the route defines it."""
    block, threshold = (start, size, limit), (below, above, lift, head, middle, tail)
    tables = table, sorted_table, (length, negative_zero)
    mark_block(overlaps, kept, count, block, tables, threshold, _words, FIELDS, BLOCK, TILE)


@triton.jit
def _words(boxes: tl.tuple, group: tl.tuple, layout: tl.tuple, threshold: tl.tuple) -> tensor:
    words = _add_bits(boxes, group, layout, threshold, EXACT=False)
    if tl.max(words, propagate_nan=True) > _IN_DOUBT / 2:
        words = _add_bits(boxes, group, layout, threshold, EXACT=True)
    return words


@triton.jit
def _add_bits(
    boxes: tl.tuple, group: tl.tuple, layout: tl.tuple, threshold: tl.tuple, EXACT: constexpr
) -> tensor:
    below, above = threshold[:2]
    words = tl.zeros_like(boxes[0])
    for place in range(group_size(group)):
        box = load_member(group, place, layout, FIELDS)
        shared, union = _shared_and_union(boxes, box)
        # Rounding keeps order, so one product each way decides all but the closest calls.
        is_above = shared > union * above
        may_be_above = (shared >= union * below) & (shared > 0)
        if EXACT:
            is_above |= may_be_above & _rounds_above(shared, union, threshold)
            bits = tl.where(is_above, bit_value(place), 0.0)
        else:
            bits = tl.where(is_above, bit_value(place), tl.where(may_be_above, _IN_DOUBT, 0.0))
        words += in_one_category(bits, boxes, box, layout)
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
