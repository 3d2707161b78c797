"""Sorted candidates of a batch: their keys, their boxes, and the detections that they become.

An image's `order` lists its candidates by descending key. Candidate p has the box p // `sharing`
and the category p % `period`, so it can stand for a box or for a (box, class) pair.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import get_element, insert_slice, parallel

from ascend_ops.npu.fused.kernels.common import integer_of, kernel, load_unpadded, uninitialized
from ascend_ops.npu.fused.kernels.marks import without_negative_zero
from ascend_ops.npu.fused.kernels.nms import FIELDS, table_floats
from ascend_ops.npu.fused.kernels.sweep import load_scores, sort_keys

ROWS = constexpr(FIELDS + 2)  # in an image's table

_FAILED = constexpr(float("-inf"))  # the key of a score that is not above the threshold


@kernel
def fill_keys(
    keys: tensor,
    scores: tensor,
    length: tl.int32,
    has_floor: tl.int32,
    floor: tl.float32,
    TILE: constexpr,
) -> None:
    """Fills `keys` from `scores`, both dense float32. NaN and -infinity never pass a `floor`."""
    for first in range(tl.program_id(0) * TILE, length, tl.num_programs(0) * TILE):
        places = first + tl.arange(0, TILE)
        if has_floor:
            values = load_scores(scores, None, length, places)
            tl.store(keys + places, tl.where(values > floor, values, _FAILED), places < length)
        else:
            tl.store(keys + places, sort_keys(scores, None, length, places), places < length)


@triton.jit
def source_of(image: tensor, tensors: tl.tuple, layout: tl.tuple) -> tl.tuple:
    """Returns one image's part of the route's `Source`."""
    order, boxes, categories = tensors
    steps = [integer_of(value) * image for value in layout[:3]]
    numbers = [integer_of(value).to(tl.int32) for value in layout[3:]]
    return order + steps[0], boxes + steps[1], categories + steps[2], numbers


@triton.jit
def fetch_boxes(
    source: tl.tuple, candidates: tensor, count: tensor, area_share: tensor
) -> tl.tuple:
    """Returns the table's rows for the first `count` of `candidates`."""
    boxes, categories = source[1:3]
    candidates = candidates.to(tl.int32)
    sharing, period, words, negative_zero = source[3]
    lanes = 8 * tl.arange(0, candidates.shape[0])
    block = tl.arange(0, 8)  # a transfer fills at least 8 floats
    corners = uninitialized([candidates.shape[0], 8], tl.float32)
    halves = uninitialized([candidates.shape[0], 8], tl.float32)
    for lane in parallel(count):
        candidate = get_element(candidates, (lane,))
        row = load_unpadded(boxes + candidate // sharing * 4 + block, block < 4)
        corners = insert_slice(corners, row[None, :], (lane, 0), (1, 8), (1, 1))
        row = load_unpadded(categories + candidate % period * words + block, block < words)
        halves = insert_slice(halves, row[None, :], (lane, 0), (1, 8), (1, 1))
    corners, halves = corners.reshape(corners.numel), halves.reshape(halves.numel)

    low = tl.gather(halves, lanes, 0).to(tl.int32, bitcast=True) * (words > 1).to(tl.int32)
    high = tl.gather(halves, lanes + tl.maximum(words - 1, 0), 0).to(tl.int32, bitcast=True)
    high = without_negative_zero(low, high * (words > 0).to(tl.int32), negative_zero)
    x1, y1, x2, y2 = [tl.gather(corners, lanes + column, 0) for column in (0, 1, 2, 3)]
    return table_floats((x1, y1, x2, y2), low, high, area_share) + (low, high)  # noqa: RUF005


@kernel
def fill_table(
    table: tensor,
    sizes: tensor,
    keys: tensor,
    order: tensor,
    all_boxes: tensor,
    categories: tensor,
    layout: tl.tuple,
    images: tl.int32,
    columns: tl.int32,
    length: tl.int32,
    has_floor: tl.int32,
    area_share: tl.float32,
    TILE: constexpr,
) -> None:
    """Fills each image's table with its first candidates, and `sizes` with how many it has.

    `keys` are sorted and have the layout of `order`. Only the first `length` are used.
    """
    tiles = tl.cdiv(columns, TILE) + 1
    for item in range(tl.program_id(0), images * tiles, tl.num_programs(0)):
        image, first = item // tiles, (item % tiles - 1) * TILE
        own_keys = keys + integer_of(layout[0]) * image
        if first < 0:
            tl.store(sizes + image, _passing(own_keys, length * (1 - has_floor), length))
        elif (tl.load(own_keys + first) > _FAILED) | (has_floor == 0):
            places, count = first + tl.arange(0, TILE), tl.minimum(columns - first, TILE)
            source = source_of(image, (order, all_boxes, categories), layout)
            candidates = load_unpadded(source[0] + places, places < columns)
            rows = fetch_boxes(source, candidates, count, area_share)
            for row in tl.static_range(ROWS):
                bits = rows[row].to(tl.int32, bitcast=True)
                tl.store(table + (image * ROWS + row) * columns + places, bits, places < columns)


@triton.jit
def _passing(keys: tensor, least: tensor, most: tensor) -> tensor:
    while least < most:
        middle = (least + most) // 2
        passes = tl.load(keys + middle) > _FAILED
        least, most = tl.where(passes, middle + 1, least), tl.where(passes, most, middle)
    return least


@kernel
def fill_results(
    indices: tensor,
    out_labels: tensor | None,
    out_boxes: tensor | None,
    out_scores: tensor | None,
    scores: tensor | None,
    score_count: tl.int64,
    kept: tensor,
    counts: tensor,
    order: tensor,
    all_boxes: tensor,
    categories: tensor,
    layout: tl.tuple,
    images: tl.int32,
    limit: tl.int32,
    padded_to: tl.int64,
    TILE: constexpr,
) -> None:
    """Converts the positions in `kept` to padded `indices`.

    If `scores` is given, with `score_count` per image, the categories are classes, and the labels,
    boxes and scores are filled too.
    """
    tiles = tl.cdiv(padded_to, TILE)
    lanes, corners = tl.arange(0, TILE), tl.arange(0, 4 * TILE)
    for item in range(tl.program_id(0), images * tiles, tl.num_programs(0)):
        image, first = item // tiles, item % tiles * TILE
        source = source_of(image, (order, all_boxes, categories), layout)
        own_order, boxes, sharing, period = source[0], source[1], source[3][0], source[3][1]
        rows, labels = tl.full([TILE], -1, tl.int64), tl.full([TILE], -1, tl.int64)
        chosen, values = tl.zeros([4 * TILE], tl.float32), tl.zeros([TILE], tl.float32)
        for lane in range(tl.minimum(tl.load(counts + image) - first, TILE).to(tl.int32)):
            candidate = tl.load(own_order + tl.load(kept + image * limit + first + lane))
            if scores is None:
                rows = with_element(rows, lane, candidate)
            else:
                rows = with_element(rows, lane, candidate // period)
                labels = with_element(labels, lane, candidate % period)
                score = tl.load(scores + image * score_count + candidate)
                values = with_element(values, lane, score)
                for corner in tl.static_range(4):
                    value = tl.load(boxes + candidate // sharing * 4 + corner)
                    chosen = with_element(chosen, 4 * lane + corner, value)

        start, count = image * padded_to + first, tl.minimum(padded_to - first, TILE).to(tl.int32)
        tl.store(indices + start + lanes, rows, lanes < count)
        if scores is not None:
            tl.store(out_labels + start + lanes, labels, lanes < count)
            tl.store(out_boxes + 4 * start + corners, chosen, corners < 4 * count)
            tl.store(out_scores + start + lanes, values, lanes < count)


@triton.jit
def with_element(vector: tensor, place: tensor, value: tensor) -> tensor:
    return insert_slice(vector, tl.full([1], value, vector.dtype), (place,), (1,), (1,))
