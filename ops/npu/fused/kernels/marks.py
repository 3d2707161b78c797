"""Marks overlaps for `sweep`, given a function that compares boxes of some shape.

Boxes are the columns of an int32 table. Its rows hold the bits of the shape's `FIELDS` float32
values, and then the two halves of the category.

A `layout` has two entries: the table's length, and the high half of a category that equals 0, or
None without categories.

A `group` is (table, column indices or None for the first columns, boxes left). For boxes that are
already in chip memory, it is (None, index of the first, boxes left, the table's rows).
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import get_element

from ascend_ops.npu.fused.kernels.common import load_strided, smaller
from ascend_ops.npu.fused.kernels.sweep import GROUP, kept_so_far


@triton.jit
def store_categories(rows: tensor, source: tl.tuple, places: tensor, length: tensor) -> tl.tuple:
    """Stores and returns the two halves of each category.

    A category has up to two words, and the last word becomes the high half.
    """
    categories, stride, words = source
    first = categories + places * stride
    low = load_strided(first, places < tl.where(words > 1, length, 0))
    last = first + tl.maximum(words - 1, 0)
    high = load_strided(last, places < tl.where(words > 0, length, 0))
    tl.store(rows + places, low, places < length)
    tl.store(rows + length + places, high, places < length)
    return low, high


@triton.jit
def mark_block(
    overlaps: tensor,
    kept: tensor,
    count: tensor,
    block: tl.tuple,
    tables: tl.tuple,
    threshold: tl.tuple,
    WORDS: constexpr,
    FIELDS: constexpr,
    BLOCK: constexpr,
    TILE: constexpr,
) -> None:
    """Runs `mark_share` with one share for each program."""
    part = tl.program_id(0), tl.num_programs(0), BLOCK
    mark_share(overlaps, kept, count, block, tables, threshold, part, WORDS, FIELDS, TILE)


@triton.jit
def mark_share(
    overlaps: tensor,
    kept: tensor,
    count: tensor,
    block: tl.tuple,
    tables: tl.tuple,
    threshold: tl.tuple,
    part: tl.tuple,
    WORDS: constexpr,
    FIELDS: constexpr,
    TILE: constexpr,
) -> None:
    """Fills `overlaps` as `sweep_block` reads it, for one share of the groups.

    `WORDS(boxes, group, layout, threshold)` returns a word for each of `boxes`, with a bit set for
    each box of `group` that overlaps it.
    """
    start, size, limit = block
    table, sorted_table, layout = tables
    share, shares, width = part
    own = sorted_table + start
    total = kept_so_far(count, start)
    for left in range(0, tl.where(total < limit, size, 0), TILE):
        columns = left + tl.arange(0, TILE)
        boxes = _load_boxes(own + columns, columns < size, layout, FIELDS)

        removed = tl.zeros([TILE], tl.float32)
        for first in range(share * GROUP, total, shares * GROUP):
            group = table, kept + first, total - first
            removed += tl.abs(WORDS(boxes, group, layout, threshold))
        tl.store(overlaps + share * width + columns, smaller(removed, 1.0).to(tl.int16))

        for first in range(share * GROUP, tl.minimum(left + TILE, size), shares * GROUP):
            words = WORDS(boxes, (own + first, None, size - first), layout, threshold)
            tl.store(overlaps + (shares + first // GROUP) * width + columns, words.to(tl.int16))


@triton.jit
def group_size(group: tl.tuple) -> tensor:
    return tl.minimum(group[2], GROUP)


@triton.jit
def load_member(group: tl.tuple, place: tensor, layout: tl.tuple, FIELDS: constexpr) -> tl.tuple:
    table, indices = group[:2]
    if table is None:
        box = [get_element(row, (indices + place,)) for row in group[3]]
    else:
        column = place if indices is None else tl.load(indices + place)
        box = _load_boxes(table + column, None, layout, FIELDS)
    return box


@triton.jit
def without_negative_zero(low: tensor, high: tensor, negative_zero: tensor) -> tensor:
    return tl.where((low == 0) & (high == negative_zero), 0, high)


@triton.jit
def in_one_category(bits: tensor, a: tl.tuple, b: tl.tuple, layout: tl.tuple) -> tensor:
    if layout[1] is not None:
        bits = tl.where((a[-2] == b[-2]) & (a[-1] == b[-1]), bits, 0.0)
    return bits


@triton.jit
def _load_boxes(columns: tensor, inside: tensor, layout: tl.tuple, FIELDS: constexpr) -> tl.tuple:
    length, negative_zero = layout
    other = None if inside is None else 0
    low = tl.load(columns + FIELDS * length, inside, other)
    high = tl.load(columns + (FIELDS + 1) * length, inside, other)
    if negative_zero is not None:
        high = without_negative_zero(low, high, negative_zero)
    box = low, high
    for row in tl.static_range(FIELDS - 1, -1, -1):
        value = tl.load(columns + row * length, inside, other).to(tl.float32, bitcast=True)
        box = (value,) + box  # type: ignore[assignment]  # noqa: RUF005  (Triton cannot unpack)
    return box
