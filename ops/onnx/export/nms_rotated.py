"""nms_rotated as one step per box that can be kept, since ONNX's node takes only upright boxes.

A step takes the first remaining box in sorted order, and removes the boxes that it overlaps. A
dummy box follows the last one and is never removed, so that every step has a box to take.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ascend_ops.onnx.export import _suppression as nodes
from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    axes,
    cast,
    compute_dtype,
    constant,
    op,
    shape_of,
    slice_axis,
)
from ascend_ops.onnx.export._table import translates
from ascend_ops.onnx.export.box_iou_rotated import Boxes, overlap, table_of

# Up to _MOST_BOXES, all pairs are compared beforehand, and a step is 3 nodes. With more, or an
# unknown number, each step compares its own box with the others, in about 200 nodes.
_MOST_BOXES, _MOST_LONG_STEPS = 4096, 300
_PAIRS_AT_ONCE = 2**20


@translates("ascend_ops::nms_rotated", lowest_opset=14)
def _nms_rotated(
    boxes: Value, scores: Value, idxs: Value, iou_threshold: float, max_output: Any = None
) -> Value:
    length = boxes.shape[0]
    if nodes.has_zero(length, max_output):
        return constant([])
    is_short = isinstance(length, int) and length <= _MOST_BOXES
    steps = min((n for n in (length, max_output) if isinstance(n, int)), default=None)
    if steps is None or not (is_short or steps <= _MOST_LONG_STEPS):
        given = max_output if isinstance(max_output, int | None) else "a dynamic size"
        raise ValueError(
            f"nms_rotated: max_output must be a constant of at most {_MOST_LONG_STEPS} for ONNX, "
            f"got {given} for {length} boxes; or pass a fixed number of boxes, up to {_MOST_BOXES}"
        )

    keys, total = nodes.Keys(scores, None), shape_of(scores)
    order = keys.best(keys.scores, total, total)
    places = op.Range(constant(0), op.Squeeze(total, axes(0)) + constant(1), constant(1))
    removed_by = _comparison(boxes, idxs, order, places, iou_threshold)
    if is_short:
        removed_by = _tabulated(removed_by, length + 1)

    # `left` is 2 for a remaining box and 0 for a removed one. The dummy box never drops below 1.
    floor = op.Unsqueeze(op.Cast(op.Equal(places, total), to=DataType.FLOAT), axes(0))
    left, taken = op.Max(floor, constant(2, DataType.FLOAT)), []
    for _ in range(steps):
        taken.append(op.ArgMax(left, axis=1, keepdims=0))
        left = op.Where(removed_by(taken[-1]), floor, left)
    kept = op.Concat(*taken, axis=0)
    count = op.ReduceSum(op.Cast(kept < total, to=DataType.INT64))
    indices = op.Gather(op.Concat(order, constant([-1]), axis=0), kept)
    return slice_axis(indices, 0, 0, nodes.at_most(count, max_output))


def _comparison(
    boxes: Value, idxs: Value, order: Value, places: Value, iou_threshold: float
) -> Callable[[Value], Value]:
    """Returns a function from K positions among the sorted boxes to a mask [K, N + 1].

    The mask shows which boxes each of the K removes, including itself.
    """
    dtype = compute_dtype(boxes)
    rows = op.Gather(cast(boxes, boxes.dtype, dtype), order)
    table = table_of(op.Concat(rows, constant([[0] * 5], dtype), axis=0), dtype)
    columns = Boxes.along(None, table)
    threshold = constant(iou_threshold, DataType.DOUBLE)
    categories = None if idxs is None else _categories(idxs, order)

    def removed_by(some: Value) -> Value:
        some = op.Unsqueeze(some, axes(1))
        ious = overlap(Boxes(*(op.Gather(field, some) for field in columns)), columns)
        # Round the IoUs as box_iou_rotated does.
        removed = cast(cast(ious, DataType.DOUBLE, dtype), dtype, DataType.DOUBLE) > threshold
        if categories is not None:
            removed = op.And(removed, op.Equal(op.Gather(categories, some), categories))
        return op.Or(removed, op.Equal(some, places))

    return removed_by


def _categories(idxs: Value, order: Value) -> Value:
    dtype = DataType.DOUBLE if idxs.dtype.is_floating_point() else DataType.INT64
    return op.Concat(op.Gather(nodes.category_keys(idxs), order), constant([0], dtype), axis=0)


def _tabulated(removed_by: Callable[[Value], Value], length: int) -> Callable[[Value], Value]:
    bands = np.array_split(np.arange(length), -(-length * length // _PAIRS_AT_ONCE))
    table = op.Concat(*(removed_by(constant(band)) for band in bands), axis=0)
    return lambda some: op.Gather(table, some)
