"""nms, batched_nms and padded_nms, each as one NonMaxSuppression."""

import math
from typing import Any

from ascend_ops.onnx import suppression
from ascend_ops.onnx.export import _suppression as nodes
from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    as_vector,
    axes,
    constant,
    op,
    shape_of,
    slice_axis,
)
from ascend_ops.onnx.export._table import translates

# A static table of categories x boxes has one row per box, up to _MOST_SCORES entries. A larger
# table has fewer rows, but always enough for the 1203 categories of LVIS.
_MOST_SCORES, _FEWEST_CATEGORIES = 2**24, 1280


@translates("ascend_ops::nms", lowest_opset=12)
def _nms(
    boxes: Value, scores: Value, idxs: Value, iou_threshold: float, max_output: Any = None
) -> Value:
    name = "nms" if idxs is None else "batched_nms"
    capacity = nodes.per_class_limit(name, scores, 0, max_output)
    indices, count = _padded(name, boxes, scores, idxs, iou_threshold, max_output, capacity, None)
    # Gather makes a copy. In a loaded file, Inductor cannot slice a view by a data-dependent size.
    places = op.Range(constant(0), op.Squeeze(capacity, axes(0)), constant(1))
    return slice_axis(op.Gather(op.Squeeze(indices, axes(0)), places), 0, 0, count)


@translates("ascend_ops::padded_nms", lowest_opset=12)
def _padded_nms(
    boxes: Value,
    scores: Value,
    idxs: Value,
    iou_threshold: float,
    max_output: Any,
    score_threshold: float | None = None,
) -> tuple[Value, Value]:
    settings = iou_threshold, max_output, as_vector(max_output), score_threshold
    indices, count = _padded("padded_nms", boxes, scores, idxs, *settings)
    if len(scores.shape) == 1:
        return op.Squeeze(indices, axes(0)), op.Squeeze(count, axes(0))
    return indices, count


@translates("torchvision::nms", lowest_opset=12)
def _torchvision(dets: Value, scores: Value, iou_threshold: float) -> Value:
    return _nms(dets, scores, None, iou_threshold)


@translates(suppression.NAME)
def _loaded(
    boxes: Value, scores: Value, limit: Value, iou: Value, min_score: Value, center_point_box: int
) -> Value:
    rows = op.NonMaxSuppression(
        boxes, scores, limit, iou, min_score, center_point_box=center_point_box
    )
    is_padding = op.Less(op.Gather(rows, constant(2), axis=1), constant(0))  # only CANN pads
    return op.Gather(rows, op.Squeeze(op.NonZero(op.Not(is_padding)), constant([0])))


def _padded(
    name: str,
    boxes: Value,
    scores: Value,
    idxs: Value,
    iou_threshold: float,
    max_output: Any,
    capacity: Value,
    score_threshold: float | None,
) -> tuple[Value, Value]:
    """Returns indices [B, capacity], padded with -1, and counts [B]. For one image, B is 1."""
    nodes.check_exportable(name, boxes, iou_threshold, scores.shape[-1:])
    axis = len(scores.shape) - 1
    limit = nodes.per_class_limit(name, scores, axis, max_output)
    keys, total = nodes.Keys(scores, score_threshold), shape_of(scores, [axis])
    if axis == 0:
        images = constant([1])
        corners, values = op.Unsqueeze(boxes, axes(0)), op.Unsqueeze(keys.scores, axes(0))
    else:
        images, corners, values = shape_of(scores, [0]), boxes, keys.scores
    if nodes.has_zero(*scores.shape, max_output):
        return nodes.filled(-1, images, capacity), nodes.filled(0, images)
    order = keys.best(values, total, total)
    ranks = keys.ranks(values, order, total)
    table = op.Unsqueeze(ranks, axes(1))
    if idxs is not None:
        table = _by_category(table, idxs, order, (images, total), scores.shape)
    places = op.Expand(op.Unsqueeze(order, axes(1)), constant([1, 4, 1]))
    columns = nodes.along(nodes.plain_columns(corners, boxes.dtype), places)
    selected = nodes.select(columns, table, limit, iou_threshold)
    left = op.Mul(ranks, nodes.marks(selected, images, None, total))
    return nodes.survivors(left, order, images, total, capacity)


def _by_category(
    ranks: Value, idxs: Value, order: Value, sizes: tuple[Value, Value], shape: Any
) -> Value:
    """Spreads the ranks [B, 1, N] over one row per category.

    In each row, the boxes of other categories have rank 0.
    """
    images, total = sizes
    keys = nodes.category_keys(idxs)
    keys = op.Gather(keys, order) if len(idxs.shape) == 1 else nodes.along(keys, order)
    rising, places = op.TopK(keys, total, largest=False)
    previous = op.Concat(slice_axis(rising, 1, 0, 1), slice_axis(rising, 1, 0, -1), axis=1)
    changes = op.Cast(op.Greater(rising, previous), to=DataType.INT64)
    rows = op.ScatterElements(changes, places, op.CumSum(changes, constant(1)), axis=1)

    if isinstance(boxes := shape[-1], int):  # static boxes need a static table size
        known = math.prod(size for size in shape if isinstance(size, int))
        height = constant([min(boxes, max(_MOST_SCORES // (known or 1), _FEWEST_CATEGORIES))])
    else:
        counts = op.Concat(op.ReduceSum(changes, axes(1), keepdims=0), constant([0]), axis=0)
        height = op.Add(op.ReduceMax(counts), constant(1))
    table = nodes.filled(0, images, height, total, dtype=DataType.FLOAT)
    table = op.ScatterElements(table, op.Unsqueeze(rows, axes(1)), ranks, axis=1)
    table.producer().name = f"batched_nms: too many categories for a static graph ({table.name})"
    return table
