"""The nodes around one NonMaxSuppression, for a batch.

The candidates are sorted first, and the node gets their ranks in place of scores. This keeps our
order for ties and for scores of any dtype. The best of L candidates has rank L. A candidate with
rank 0 is ignored.
"""

import math
from typing import Any

import numpy as np
import torch
from onnxscript import ir

from ascend_ops.onnx.export._nodes import (
    END,
    DataType,
    Value,
    as_vector,
    axes,
    cast,
    collapse_inverted,
    compute_dtype,
    constant,
    finite_rows,
    op,
    shape_of,
    slice_axis,
)
from ascend_ops.onnx.export._target import TARGET
from ascend_ops.shared.nms import rounded_threshold

_MOST_FOR_CANN = 700  # the most results per class
_MOST_RANKS = 2**24  # float32 is exact up to here
_TORCH_DTYPES = {
    DataType.FLOAT16: torch.float16,
    DataType.BFLOAT16: torch.bfloat16,
    DataType.FLOAT: torch.float32,
    DataType.DOUBLE: torch.float64,
}


def check_exportable(name: str, boxes: Value, iou_threshold: float, sizes: Any) -> None:
    """Raises if ONNX cannot express the call. `sizes` is the shape of one image's scores."""
    if boxes.dtype == DataType.DOUBLE:
        raise TypeError(f"{name}: boxes must fit float32 for ONNX, got float64; use boxes.float()")
    if iou_threshold < 0:
        raise ValueError(f"{name}: iou_threshold must be 0 or more for ONNX, got {iou_threshold}")
    if (count := math.prod(n for n in sizes if isinstance(n, int))) > _MOST_RANKS:
        raise ValueError(f"{name}: scores must be at most 2^24 an image for ONNX, got {count}")


def per_class_limit(name: str, scores: Value, axis: int, max_output: Any) -> Value:
    """Returns the most boxes that the node may keep per class.

    The boxes lie along `axis`. CANN sizes the node's result by this limit, so for CANN it must be
    small.
    """
    if not TARGET.get().cann:
        return at_most(shape_of(scores, [axis]), max_output)
    bounds = [n for n in (scores.shape[axis], max_output) if isinstance(n, int)]
    if min(bounds, default=math.inf) > _MOST_FOR_CANN or isinstance(max_output, ir.Value):
        given = "a dynamic size" if isinstance(max_output, ir.Value) else max_output
        raise ValueError(
            f"{name}: max_output must be a constant of at most {_MOST_FOR_CANN} for CANN, "
            f"got {given} for {scores.shape[axis]} boxes"
        )
    return constant([min(bounds)])


def has_zero(*sizes: Any) -> bool:
    """Returns whether a size is a constant 0. A TopK of that size would make the file invalid."""
    return any(isinstance(size, int) and size == 0 for size in sizes)


def filled(value: int, *sizes: Value, dtype: DataType = DataType.INT64) -> Value:
    return op.Expand(constant(value, dtype), op.Concat(*sizes, axis=0))


def at_most(size: Value, limit: Any) -> Value:
    return size if limit is None else op.Min(size, as_vector(limit))


class Keys:
    """Sorts scores. ONNX defines TopK as stable, but does not say where NaN goes."""

    def __init__(self, scores: Value, threshold: float | None) -> None:
        self._dtype = dtype = compute_dtype(scores)
        self._threshold = threshold
        self.scores = cast(scores, scores.dtype, dtype)
        if threshold is not None:
            self._floor = constant(rounded_threshold(threshold, _TORCH_DTYPES[scores.dtype]), dtype)

    def best(self, scores: Value, total: Value, count: Value) -> Value:
        """Returns the indices of the `count` best scores along the last axis, of length `total`."""
        if self._threshold is not None:
            failed = constant(-math.inf, self._dtype)
            return op.TopK(op.Where(op.Greater(scores, self._floor), scores, failed), count)[1]
        is_nan = op.IsNaN(scores)
        order = op.TopK(op.Where(is_nan, constant(math.inf, self._dtype), scores), total)[1]
        return along(order, op.TopK(along(op.Cast(is_nan, to=DataType.FLOAT), order), count)[1])

    def ranks(self, scores: Value, order: Value, count: Value) -> Value:
        """Returns the ranks of the `count` candidates in `order`.

        A candidate whose score is not above the threshold gets rank 0.
        """
        countdown = op.Range(op.Squeeze(count, axes(0)), constant(0), constant(-1))
        ranks = op.Cast(countdown, to=DataType.FLOAT)
        if self._threshold is None:
            return op.Add(op.Cast(op.Mul(order, constant(0)), to=DataType.FLOAT), ranks)
        passes = op.Greater(along(scores, order), self._floor)
        return op.Where(passes, ranks, constant(0, DataType.FLOAT))


def category_keys(idxs: Value) -> Value:
    """Returns int64 or float64 keys that are equal where `idxs` is. All NaNs are one category."""
    if not idxs.dtype.is_floating_point():
        return cast(idxs, idxs.dtype, DataType.INT64)
    keys = cast(idxs, idxs.dtype, DataType.DOUBLE)
    return op.Where(op.IsNaN(keys), constant(np.finfo(float).max, DataType.DOUBLE), keys)


def along(values: Value, indices: Value) -> Value:
    return op.GatherElements(values, indices, axis=-1)


def plain_columns(boxes: Value, dtype: DataType) -> Value:
    """Converts boxes [B, N, 4] to [B, 4, N], changed so that the node treats them as we do.

    The node would flip an inverted box. For us, an inverted or non-finite box overlaps nothing.
    """
    corners = op.Transpose(cast(boxes, dtype, DataType.FLOAT), perm=[0, 2, 1])
    zero = constant(0, DataType.FLOAT)
    return collapse_inverted(op.Where(finite_rows(corners, DataType.FLOAT), corners, zero))


def select(columns: Value, ranks: Value, limit: Value, iou_threshold: float) -> Value:
    """Returns the kept (image, class, box) rows, given `plain_columns` and ranks [B, C, N]."""
    # Our kernels compare with a float64 threshold. Rounding it down to float32 keeps the result of
    # every comparison.
    threshold = np.float32(min(iou_threshold, 1))
    if float(threshold) > iou_threshold:
        threshold = np.nextafter(threshold, np.float32(0))
    thresholds = (constant(value, DataType.FLOAT) for value in (threshold, 0))
    return op.NonMaxSuppression(op.Transpose(columns, perm=[0, 2, 1]), ranks, limit, *thresholds)


def marks(selected: Value, images: Value, classes: Value | None, boxes: Value) -> Value:
    """Returns a float mask of the `selected` rows: [B, C, N], or [B, N] if `classes` is None."""
    # Each axis gets an extra first entry, for the rows of -1 with which CANN pads each class.
    one = constant([1])
    sizes = [op.Add(size, one) for size in (images, classes, boxes) if size is not None]
    steps = [sizes[1], constant([0])] if classes is None else [op.Mul(*sizes[1:]), sizes[2]]
    table = op.Expand(constant(0), op.Mul(sizes[0], steps[0]))
    # Only these four nodes see a size that depends on the data.
    offsets = op.Mul(op.Add(selected, constant(1)), op.Concat(*steps, one, axis=0))
    places = op.ReduceSum(offsets, axes(1), keepdims=0)
    table = op.Reshape(op.ScatterElements(table, places, places), op.Concat(*sizes, axis=0))
    for axis in range(len(sizes)):
        table = slice_axis(table, axis, 1, END)
    return op.Cast(op.Greater(table, constant(0)), to=DataType.FLOAT)


def survivors(
    ranks: Value, order: Value, images: Value, count: Value, capacity: Value
) -> tuple[Value, Value]:
    """Returns the first `capacity` entries of `order` that still have a rank, and their count.

    The entries are padded with -1.
    """
    ranks = op.Concat(ranks, filled(0, images, capacity, dtype=DataType.FLOAT), axis=1)
    best = op.TopK(ranks, capacity)[0]
    best = op.Cast(best, to=DataType.INT64)
    found = op.Cast(op.Greater(best, constant(0)), to=DataType.INT64)
    kept = along(op.Concat(order, filled(-1, images, constant([1])), axis=1), op.Sub(count, best))
    return kept, op.ReduceSum(found, axes(1), keepdims=0)
