"""The overlaps of upright boxes, for `sweep`.

    IoU > t    where    shared area > (area + other area) * t / (1 + t)

That form needs no division and no selection. If it is within rounding error of a tie, or a box has
unusual values, the tile is compared again, exactly as on the CPU. The table's floats are x1, y1,
x2, y2, the area, the box's part of the right side above, and a code for the category.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import (
    high_bits,
    kernel,
    larger,
    load_strided,
    smaller,
)
from ascend_ops.npu.fused.kernels.marks import (
    group_size,
    in_one_category,
    load_member,
    mark_block,
    store_categories,
)
from ascend_ops.npu.fused.kernels.sweep import bit_value, store_sort_keys

FIELDS = constexpr(7)
_TINY, _HUGE = constexpr(2.0**-60), constexpr(2.0**50)  # limits on areas and y for the quick test
_NO_AREA = constexpr(2.0**-110)  # prevents a tie between two empty boxes


@kernel
def prepare(
    boxes: tensor,
    scores: tensor,
    categories: tensor,
    table: tensor,
    keys: tensor,
    area_share: tl.float32,
    length: tl.int32,
    box_stride: tl.int64,
    coordinate_stride: tl.int64,
    score_stride: tl.int64,
    category_stride: tl.int64,
    category_words: tl.int32,
    TILE: constexpr,
) -> None:
    """Fills `table` and the sort's `keys` from arguments with any strides."""
    for first in range(tl.program_id(0) * TILE, length, tl.num_programs(0) * TILE):
        store_sort_keys(keys, scores, score_stride, length, first, TILE)

        places = first + tl.arange(0, TILE)
        inside = places < length
        x1, y1, x2, y2 = [
            load_strided(boxes + places * box_stride + column * coordinate_stride, inside)
            for column in (0, 1, 2, 3)
        ]
        source = categories, category_stride, category_words
        low, high = store_categories(table + FIELDS * length, source, places, length)
        floats = table_floats((x1, y1, x2, y2), low, high, area_share)
        for row in tl.static_range(FIELDS):
            tl.store(table + row * length + places, floats[row], inside)


@triton.jit
def table_floats(corners: tl.tuple, low: tensor, high: tensor, area_share: tensor) -> tl.tuple:
    x1, y1, x2, y2 = corners
    area = (x2 - x1) * (y2 - y1)
    size = tl.abs(area)
    is_plain = (size < _HUGE) & ((size > _TINY) | (size == 0))
    is_plain &= (tl.abs(y1) < _HUGE) & (tl.abs(y2) < _HUGE)
    part = tl.where(is_plain, size * area_share + _NO_AREA, float("nan"))
    return x1, y1, x2, y2, area, part, _code_of(low, high) * (4 * _HUGE)


@triton.jit
def _code_of(low: tensor, high: tensor) -> tensor:
    """Returns a distinct whole number for each common category, from its bits, or else NaN."""
    low, high = low.to(tl.int32, bitcast=True), high.to(tl.int32, bitcast=True)
    is_small_low, is_small_high = (low & -(2**22)) == 0, (high & -(2**22)) == 0
    is_short_float = (high & -0x7FFFFF01) == 0  # positive, and its last byte is 0
    code = tl.where(is_short_float, (high >> 8).to(tl.float32) + 2.0**23, float("nan"))
    code = tl.where(is_small_high, high.to(tl.float32) + 2.0**22, code)
    code = tl.where(low == 0, code, float("nan"))
    return tl.where(is_small_low & (high == 0), low.to(tl.float32), code)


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
    doubt: tl.float32,
    below: tl.float32,
    above: tl.float32,
    lift: tl.float32,
    head: tl.float32,
    middle: tl.float32,
    tail: tl.float32,
    BLOCK: constexpr,
    TILE: constexpr,
) -> None:
    """See `mark_block`. `doubt` and the six fields of `Threshold` come from `nms.comparison`."""
    block, threshold = (start, size, limit), (doubt, below, above, lift, head, middle, tail)
    tables = table, sorted_table, (length, negative_zero)
    mark_block(overlaps, kept, count, block, tables, threshold, overlap_words, FIELDS, BLOCK, TILE)


@triton.jit
def overlap_words(
    boxes: tl.tuple, group: tl.tuple, layout: tl.tuple, threshold: tl.tuple
) -> tensor:
    x1, y1, x2, y2, _, part, code = boxes[:FIELDS]
    bits, closest = tl.zeros(x1.shape, tl.int32), tl.full(x1.shape, float("inf"), tl.float32)
    for place in range(group_size(group)):
        box = load_member(group, place, layout, FIELDS)
        width = larger(smaller(x2, box[2]) - larger(x1, box[0]), 0.0)
        height = smaller(y2, box[3]) - larger(y1, box[1])
        if layout[1] is not None:
            height -= tl.abs(code - box[6])
        lack = (part + box[5]) - width * height
        closest = smaller(closest, tl.abs(lack))
        bits += (lack.to(tl.int32, bitcast=True) >> 31) * -bit_value(place).to(tl.int32)
    is_clear = tl.max(part * threshold[0] - closest, propagate_nan=True) < 0
    # Do not wrap the exact loop in `once_if`: for boxes in chip memory, the compiler moves the
    # inner loop out of the outer one.
    words = bits.to(tl.float32) * is_clear.to(tl.float32)
    exact = threshold[1:]
    below, above = exact[:2]
    for place in range(tl.where(is_clear, 0, group_size(group))):
        box = load_member(group, place, layout, FIELDS)
        shared, union = _shared_and_union(boxes, box)
        # Rounding is monotonic, so one product on each side decides all but the closest cases.
        is_close = (shared >= union * below) & (shared > 0)
        is_above = (shared > union * above) | (is_close & _rounds_above(shared, union, exact))
        words += in_one_category(tl.where(is_above, bit_value(place), 0.0), boxes, box, layout)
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
    """Returns whether `shared / union`, correctly rounded, is above the threshold.

    The chip's division may be 1 ulp off, so this takes the sign of the remainder at the point where
    the rounding changes. The factors have at most 12 bits, which makes every product exact.
    """
    lift, head, middle, tail = threshold[2:]
    scale = tl.where(union < 1, 2.0**100, 1.0)  # keeps the products from underflowing
    shared, union = shared * scale * lift * lift, union * scale
    high = high_bits(union)
    low = union - high
    return shared - high * head - low * head - high * middle - low * middle > union * tail
