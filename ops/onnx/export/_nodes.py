"""Small pieces of graph that the translations share.

Nodes are written at opset 18, and the exporter converts them. ONNX cannot convert a Split to
anything older, an Identity to below 16 or a Shape to below 15, so translations avoid those.
"""

from typing import Any

import numpy as np
from onnxscript import ir, opset18

# While exporting, nodes take and give ir.Value, which onnxscript's own annotations do not allow.
Value = Any
op: Any = opset18
DataType = ir.DataType

END = 2**63 - 1  # of any axis, for `cut`


def constant(value: Any, dtype: DataType = DataType.INT64) -> Value:
    return op.Constant(value=ir.tensor(np.array(value, dtype.numpy())))


def cast(value: Value, source: DataType, target: DataType) -> Value:
    return value if source == target else op.Cast(value, to=target)


def compute_dtype(input: Value) -> DataType:
    return DataType.DOUBLE if input.dtype == DataType.DOUBLE else DataType.FLOAT


def as_vector(number: int | Value) -> Value:
    """An integer argument, constant or symbolic, as a tensor of shape [1]."""
    return constant([number]) if isinstance(number, int) else op.Reshape(number, constant([1]))


def shape_of(input: Value, dims: list[int] | None = None) -> Value:
    """The sizes of one of the operator's arguments: a constant, if they are static."""
    dims = list(range(len(input.shape))) if dims is None else dims
    sizes = [input.shape[dim] for dim in dims]
    if all(isinstance(size, int) for size in sizes):
        return constant(sizes)
    return op.Gather(op.Shape(input), constant(dims))


def cut(value: Value, axis: int, start: int | Value, end: int | Value) -> Value:
    start, end = (constant([n]) if isinstance(n, int) else n for n in (start, end))
    return op.Slice(value, start, end, constant([axis]))


def columns(matrix: Value, *which: int) -> Value:
    """Not Slice: torch's optimizer makes two of those one Split of opset 18, in any opset."""
    return op.Gather(matrix, constant(which), axis=1)


def finite_rows(matrix: Value, dtype: DataType) -> Value:
    """[K, 1]: whether all of a row is finite."""
    return op.Equal(op.ReduceSum(op.Sub(matrix, matrix), constant([1])), constant(0, dtype))


def upright(corners: Value) -> Value:
    """[K, 4] corners, with each inverted side collapsed to length 0."""
    low, high = columns(corners, 0, 1), columns(corners, 2, 3)
    return op.Concat(low, op.Max(low, high), axis=1)
