"""Writes this package's operators as standard ONNX nodes, for ``torch.onnx.export``.

``unsqueeze`` and ``reshape`` need no entry: they reach the exporter as ATen views, which it writes
as Unsqueeze and Reshape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from onnxscript import ir, opset18

from ascend_ops import meta

# While exporting, nodes take and give ir.Value, which onnxscript's own annotations do not allow.
Value = Any
op: Any = opset18
DataType = ir.DataType


def translations() -> dict[Callable[..., Any], Callable[..., Any]]:
    """The ``custom_translation_table`` for ``torch.onnx.export(..., dynamo=True)``."""
    ops = torch.ops.ascend_ops
    return {
        ops.complex.default: _complex,
        ops.nms.default: _nms,
        ops.resolve_shape.default: _resolve_shape,
        ops.roi_align.default: _roi_align,
        ops.roi_pool.default: _roi_pool,
        ops.roi_pool_with_argmax.default: _roi_pool_with_argmax,
        ops.var_mean.default: _var_mean,
    }


def _constant(value: Any, dtype: DataType = DataType.INT64) -> Value:
    return op.Constant(value=ir.tensor(np.array(value, dtype.numpy())))


def _cast(value: Value, source: DataType, target: DataType) -> Value:
    return value if source == target else op.Cast(value, to=target)


def _columns(matrix: Value, start: int, end: int) -> Value:
    return op.Slice(matrix, _constant([start]), _constant([end]), _constant([1]))


def _complex(real: Value, imag: Value) -> Value:
    """The exporter holds a complex tensor as a real one with a last dimension of 2."""
    real = op.Expand(real, op.Shape(imag))
    imag = op.Expand(imag, op.Shape(real))
    last = _constant([-1])
    return op.Concat(op.Unsqueeze(real, last), op.Unsqueeze(imag, last), axis=-1)


def _resolve_shape(shape: Value, input_shape: Any, allowzero: bool) -> Value:
    sizes = input_shape or [1]
    parts = [_constant([n]) if isinstance(n, int) else op.Reshape(n, _constant([1])) for n in sizes]
    given, shape = op.Concat(*parts, axis=0), op.Cast(shape, to=DataType.INT64)
    if not allowzero:
        padded = op.Concat(given, op.Expand(_constant(1), op.Shape(shape)), axis=0)
        copied = op.Slice(padded, _constant([0]), op.Shape(shape))
        shape = op.Where(op.Equal(shape, _constant(0)), copied, shape)
    rest = op.Max(op.Abs(op.ReduceProd(shape)), _constant(1))
    return op.Where(op.Equal(shape, _constant(-1)), op.Div(op.ReduceProd(given), rest), shape)


def _var_mean(input: Value, dim: Any, correction: float, keepdim: bool) -> tuple[Value, Value]:
    """Two passes in float64. The variance is a sum of squares, so it cannot be negative."""
    dims = meta.reduced_dims(len(input.shape), dim)
    axes, wide = _constant(dims), _cast(input, input.dtype, DataType.DOUBLE)
    count = op.Cast(op.ReduceProd(op.Gather(op.Shape(input), axes), keepdims=0), to=DataType.DOUBLE)
    degrees = op.Sub(count, _constant(correction, DataType.DOUBLE))

    # Taken from one of the slice's own values, the deviations of a constant slice are exactly 0.
    shifted = op.Sub(wide, op.ReduceMax(wide, axes))
    deviation = op.Sub(shifted, op.Div(op.ReduceSum(shifted, axes), count))
    squares = op.ReduceSum(op.Mul(deviation, deviation), axes, keepdims=keepdim)
    variance = op.Div(squares, op.Max(degrees, _constant(0, DataType.DOUBLE)))
    # Not ReduceMean, whose result for an empty slice is undefined.
    mean = op.Div(op.ReduceSum(wide, axes, keepdims=keepdim), count)
    return _cast(variance, DataType.DOUBLE, input.dtype), _cast(mean, DataType.DOUBLE, input.dtype)


def _compute_dtype(input: Value) -> DataType:
    """The ROI nodes take map and boxes in one dtype, so 16-bit maps widen and no box is rounded."""
    return DataType.DOUBLE if input.dtype == DataType.DOUBLE else DataType.FLOAT


def _bins(name: str, output_size: Sequence[Any]) -> list[int]:
    if not all(isinstance(size, int) for size in output_size):
        raise ValueError(f"{name}: output_size must be constant for ONNX, got a dynamic size")
    return list(output_size)


def _scaled(boxes: Value, dtype: DataType, scale: Sequence[float]) -> Value:
    height, width = scale
    return op.Mul(boxes, _constant([[1, width, height, width, height]], dtype))


def _roi_pool(input: Value, boxes: Value, output_size: Any, spatial_scale: Any) -> Value:
    dtype, scale = _compute_dtype(input), spatial_scale[0]
    boxes = _cast(boxes, boxes.dtype, DataType.FLOAT)
    if scale != spatial_scale[1] or dtype != DataType.FLOAT:  # one scale, applied in float32
        boxes, scale = _scaled(boxes, DataType.FLOAT, spatial_scale), 1.0
    pooled = op.MaxRoiPool(
        _cast(input, input.dtype, dtype),
        _cast(boxes, DataType.FLOAT, dtype),
        pooled_shape=_bins("roi_pool", output_size),
        spatial_scale=scale,
    )
    return _cast(pooled, dtype, input.dtype)


def _roi_pool_with_argmax(
    input: Value, boxes: Value, output_size: Any, spatial_scale: Any
) -> tuple[Value]:
    """What roi_pool becomes after a trainable layer. Only a backward pass would read the argmax."""
    return (_roi_pool(input, boxes, output_size, spatial_scale),)


def _upright(corners: Value) -> Value:
    """[K, 4] corners, with each inverted side collapsed to length 0."""
    low, high = _columns(corners, 0, 2), _columns(corners, 2, 4)
    return op.Concat(low, op.Max(low, high), axis=1)


def _roi_align(
    input: Value,
    boxes: Value,
    output_size: Any,
    spatial_scale: Any,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    dtype, scale = _compute_dtype(input), spatial_scale[0]
    images = op.Cast(op.Gather(boxes, _constant(0), axis=1), to=DataType.INT64)
    boxes = _cast(boxes, boxes.dtype, dtype)
    if scale != spatial_scale[1] or dtype != DataType.FLOAT:  # the attribute is one float32
        boxes, scale = _scaled(boxes, dtype, spatial_scale), 1.0
    corners = _columns(boxes, 1, 5)
    if aligned and sampling_ratio <= 0:  # ONNX Runtime fails on a negative number of samples
        corners = _upright(corners)
    height, width = _bins("roi_align", output_size)
    pooled = op.RoiAlign(
        _cast(input, input.dtype, dtype),
        corners,
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=scale,
    )
    return _cast(pooled, dtype, input.dtype)


def _sort(values: Value, descending: bool) -> tuple[Value, Value]:
    """Stable, by TopK's definition."""
    return op.TopK(values, op.Shape(values), largest=descending)


def _distinct(values: Value) -> Value:
    rising = _sort(values, descending=False)[0]
    zero, one, end = _constant([0]), _constant([1]), _constant([2**63 - 1])
    later, earlier = op.Slice(rising, one, end), op.Slice(rising, zero, _constant([-1]))
    changes = op.Reshape(op.NonZero(op.Greater(later, earlier)), _constant([-1]))
    return op.Concat(op.Slice(rising, zero, one), op.Gather(later, changes), axis=0)


def _nms(boxes: Value, scores: Value, idxs: Value, iou_threshold: float) -> Value:
    name = "nms" if idxs is None else "batched_nms"
    if boxes.dtype == DataType.DOUBLE:
        raise TypeError(f"{name}: boxes must fit float32 for ONNX, got float64; use boxes.float()")
    if iou_threshold < 0:
        raise ValueError(f"{name}: iou_threshold must be 0 or more for ONNX, got {iou_threshold}")
    # We compare with the threshold as a double. Rounding it down keeps every comparison's result.
    threshold = np.float32(min(iou_threshold, 1))
    if float(threshold) > iou_threshold:
        threshold = np.nextafter(threshold, np.float32(0))

    # Boxes go in sorted, and scored by rank: ties, and scores of any dtype, then keep our order.
    order = _sort(_cast(scores, scores.dtype, _compute_dtype(scores)), descending=True)[1]
    # The node would flip an inverted box, where ours overlaps nothing.
    corners = _upright(op.Gather(_cast(boxes, boxes.dtype, DataType.FLOAT), order))
    countdown = op.Range(op.Size(order), _constant(0), _constant(-1))
    ranks = op.Unsqueeze(op.Cast(countdown, to=DataType.FLOAT), _constant([0]))
    zero = _constant(0, DataType.FLOAT)
    if idxs is not None:  # a class for each category that occurs, where other boxes score 0
        key = DataType.DOUBLE if idxs.dtype.is_floating_point() else DataType.INT64
        categories = op.Gather(_cast(idxs, idxs.dtype, key), order)
        classes = op.Unsqueeze(_distinct(categories), _constant([1]))
        ranks = op.Where(op.Equal(classes, categories), ranks, zero)

    selected = op.NonMaxSuppression(
        op.Unsqueeze(corners, _constant([0])),
        op.Unsqueeze(ranks, _constant([0])),
        _constant([2**63 - 1]),
        _constant(threshold, DataType.FLOAT),
        zero,
    )
    kept = op.Gather(selected, _constant(2), axis=1)
    return op.Gather(order, kept if idxs is None else _sort(kept, descending=False)[0])
