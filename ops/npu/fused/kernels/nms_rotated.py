"""The overlaps of rotated boxes, for `sweep`. The table holds the fields that `iou` takes."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels import marks
from ascend_ops.npu.fused.kernels.box_iou_rotated import (
    FIELDS,
    iou,
    load_tangents,
    store_boxes,
    turned_back,
)
from ascend_ops.npu.fused.kernels.common import kernel, load_strided
from ascend_ops.npu.fused.kernels.sweep import bit_value, store_sort_keys


@kernel
def prepare(
    boxes: tensor,
    scores: tensor,
    categories: tensor,
    table: tensor,
    keys: tensor,
    tangents: tensor,
    length: tl.int32,
    box_stride: tl.int64,
    column_stride: tl.int64,
    score_stride: tl.int64,
    category_stride: tl.int64,
    category_words: tl.int32,
    TILE: constexpr,
) -> None:
    loaded = load_tangents(tangents)
    for first in range(tl.program_id(0) * TILE, length, tl.num_programs(0) * TILE):
        store_sort_keys(keys, scores, score_stride, length, first, TILE)
        places = first + tl.arange(0, TILE)
        rows, inside = boxes + places * box_stride, places < length
        columns = [load_strided(rows + k * column_stride, inside) for k in (0, 1, 2, 3, 4)]
        store_boxes(table, turned_back(columns, loaded)[:FIELDS], places, length)
        source = categories, category_stride, category_words
        marks.store_categories(table + FIELDS * length, source, places, length)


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
    threshold: tl.float32,
    BLOCK: constexpr,
    TILE: constexpr,
) -> None:
    block, tables = (start, size, limit), (table, sorted_table, (length, negative_zero))
    marks.mark_block(overlaps, kept, count, block, tables, threshold, _words, FIELDS, BLOCK, TILE)


@triton.jit
def _words(boxes: tl.tuple, group: tl.tuple, layout: tl.tuple, threshold: tensor) -> tensor:
    words = tl.zeros_like(boxes[0])
    for place in range(marks.group_size(group)):
        box = marks.load_member(group, place, layout, FIELDS)
        bits = tl.where(iou(box, boxes) > threshold, bit_value(place), 0.0)
        words += marks.in_one_category(bits, boxes, box, layout)
    return words
