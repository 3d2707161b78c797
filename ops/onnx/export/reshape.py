"""Translates resolve_shape, which reshape calls when its shape is a tensor."""

from typing import Any

from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    as_vector,
    constant,
    op,
    shape_of,
    slice_axis,
)
from ascend_ops.onnx.export._table import translates


@translates("ascend_ops::resolve_shape", lowest_opset=12)
def _resolve_shape(shape: Value, input_shape: Any, allowzero: bool) -> Value:
    given, rank = op.Concat(*map(as_vector, input_shape or [1]), axis=0), shape_of(shape)
    shape = op.Cast(shape, to=DataType.INT64)
    if not allowzero:
        copied = slice_axis(op.Concat(given, op.Expand(constant(1), rank), axis=0), 0, 0, rank)
        shape = op.Where(op.Equal(shape, constant(0)), copied, shape)
    rest = op.Max(op.Abs(op.ReduceProd(shape)), constant(1))
    return op.Where(op.Equal(shape, constant(-1)), op.Div(op.ReduceProd(given), rest), shape)
