"""multiclass_nms, as one NonMaxSuppression."""

from typing import Any

from ascend_ops.onnx.export import _suppression as nodes
from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    as_vector,
    axes,
    cast,
    compute_dtype,
    constant,
    op,
    reshaped,
    shape_of,
)
from ascend_ops.onnx.export._table import translates

_NAME = "multiclass_nms"


@translates(f"ascend_ops::{_NAME}", lowest_opset=14)
def _multiclass_nms(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    max_output: Any,
    score_threshold: float | None = None,
    max_candidates: Any = None,
    max_class_candidates: Any = None,
) -> tuple[Value, Value, Value, Value, Value]:
    nodes.check_exportable(_NAME, boxes, iou_threshold, scores.shape[1:])
    limit = nodes.per_class_limit(_NAME, scores, 1, max_output)
    sizes = images, rows, classes = [shape_of(scores, [axis]) for axis in range(3)]
    capacity = as_vector(max_output)
    if nodes.has_zero(*scores.shape, max_output, max_candidates, max_class_candidates):
        zeros = nodes.filled(0, images, capacity, constant([4])), nodes.filled(0, images, capacity)
        casts = op.Cast(zeros[0], to=boxes.dtype), op.Cast(zeros[1], to=scores.dtype)
        padding = nodes.filled(-1, images, capacity), nodes.filled(-1, images, capacity)
        return *casts, *padding, nodes.filled(0, images)
    total, keys = op.Mul(rows, classes), nodes.Keys(scores, score_threshold)
    flat = reshaped(keys.scores, images, total)

    if max_class_candidates is None:
        length = nodes.at_most(total, max_candidates)
        order = keys.best(flat, total, length)
    else:
        pairs, width = _best_of_each_class(keys, sizes, max_class_candidates)
        length = nodes.at_most(width, max_candidates)
        order = nodes.along(pairs, keys.best(nodes.along(flat, pairs), width, length))
    ranks = nodes.filled(0, images, total, dtype=DataType.FLOAT)
    ranks = op.ScatterElements(ranks, order, keys.ranks(flat, order, length), axis=1)
    ranks = op.Transpose(reshaped(ranks, *sizes), perm=[0, 2, 1])

    # If each class has its own boxes, the node gets each class as a separate image.
    has_own = len(boxes.shape) == 4
    shape = (op.Mul(images, classes), constant([1]), rows) if has_own else (images, classes, rows)
    corners = (
        reshaped(op.Transpose(boxes, perm=[0, 2, 1, 3]), shape[0], rows, 4) if has_own else boxes
    )
    ranks = reshaped(ranks, *shape)
    selected = nodes.select(nodes.plain_columns(corners, boxes.dtype), ranks, limit, iou_threshold)
    left = reshaped(op.Mul(ranks, nodes.marks(selected, *shape)), images, total)
    kept, count = nodes.survivors(left, order, images, length, capacity)

    is_padding = op.Less(kept, constant(0))
    indices = op.Where(is_padding, kept, op.Div(kept, op.Max(classes, constant(1))))
    labels = op.Where(is_padding, kept, op.Sub(kept, op.Mul(indices, classes)))
    table = reshaped(boxes, images, total, 4) if has_own else boxes
    chosen = _rows_of(table, boxes, kept if has_own else indices, images, 4)
    values = _rows_of(
        op.Unsqueeze(reshaped(scores, images, total), axes(2)), scores, kept, images, 1
    )
    return chosen, op.Squeeze(values, axes(2)), labels, indices, count


def _best_of_each_class(keys: nodes.Keys, sizes: list[Value], most: Any) -> tuple[Value, Value]:
    """Returns each image's `most` best (box, class) pairs per class, and their number.

    The pairs are in ascending order, so that ties keep their order.
    """
    images, rows, classes = sizes
    count = nodes.at_most(rows, most)
    best = keys.best(op.Transpose(keys.scores, perm=[0, 2, 1]), rows, count)
    labels = op.Range(constant(0), op.Squeeze(classes, axes(0)), constant(1))
    pairs, width = (
        op.Add(op.Mul(best, classes), op.Unsqueeze(labels, axes(1))),
        op.Mul(count, classes),
    )
    return op.TopK(reshaped(pairs, images, width), width, largest=False)[0], width


def _rows_of(table: Value, like: Value, rows: Value, images: Value, width: int) -> Value:
    """Gathers `rows` from `table` [B, L, width], in the dtype of `like`. Row -1 gives zeros."""
    dtype = compute_dtype(like) if like.dtype.is_floating_point() else DataType.INT64
    zeros = nodes.filled(0, images, constant([1, width]), dtype=dtype)
    places = op.Add(op.Unsqueeze(rows, axes(2)), constant([1] * width))
    table = op.Concat(zeros, cast(table, like.dtype, dtype), axis=1)
    return cast(op.GatherElements(table, places, axis=1), dtype, like.dtype)
