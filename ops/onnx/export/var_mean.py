"""var_mean as two passes in float64. The variance is a sum of squares, so it cannot be negative."""

from typing import Any

from ascend_ops import meta
from ascend_ops.onnx.export._nodes import DataType, Value, cast, constant, op, shape_of
from ascend_ops.onnx.export._table import translates

DOUBLE = DataType.DOUBLE


@translates("ascend_ops::var_mean", lowest_opset=12)
def _var_mean(input: Value, dim: Any, correction: float, keepdim: bool) -> tuple[Value, Value]:
    dims = list(meta.reduced_dims(len(input.shape), dim))
    axes, wide = constant(dims), cast(input, input.dtype, DOUBLE)
    count = op.Cast(op.ReduceProd(shape_of(input, dims), keepdims=0), to=DOUBLE)
    degrees = op.Max(op.Sub(count, constant(correction, DOUBLE)), constant(0, DOUBLE))
    if input.dtype == DOUBLE:
        # float64 has no wider type, so slices whose sums could overflow are scaled down first.
        huge = op.Greater(op.ReduceMax(op.Abs(wide), axes), constant(2.0**480, DOUBLE))
        unit = op.Where(huge, constant(2.0**600, DOUBLE), constant(1, DOUBLE))
        wide = op.Div(wide, unit)

    # Subtracting the slice's maximum makes the deviations of a constant slice exactly 0.
    shifted = op.Sub(wide, op.ReduceMax(wide, axes))
    deviation = op.Sub(shifted, op.Div(op.ReduceSum(shifted, axes), count))
    variance = op.Div(op.ReduceSum(op.Mul(deviation, deviation), axes), degrees)
    # Avoid ReduceMean, whose result for an empty slice is undefined.
    mean = op.Div(op.ReduceSum(wide, axes), count)
    if input.dtype == DOUBLE:
        variance, mean = op.Mul(op.Mul(variance, unit), unit), op.Mul(mean, unit)
    if dims and not keepdim:
        variance, mean = op.Squeeze(variance, axes), op.Squeeze(mean, axes)
    return cast(variance, DOUBLE, input.dtype), cast(mean, DOUBLE, input.dtype)
