"""Small pieces of graph that the translations share.

Nodes are written at opset 18, and the exporter converts them. ONNX cannot convert a Split to any
older opset, an Identity to below 16, a Shape to below 15, or Constant, Min, Max and Clip to 11. So
translations avoid those nodes.
"""

from typing import Any

import numpy as np
from onnxscript import ir, opset18

from ascend_ops.onnx.export._target import TARGET

# During export, nodes take and return ir.Value, which onnxscript's annotations do not allow.
Value = Any
op: Any = opset18
DataType = ir.DataType

END = 2**63 - 1  # the end of any axis, for `slice_axis`


def constant(value: Any, dtype: DataType = DataType.INT64) -> Value:
    tensor, target = ir.tensor(np.array(value, dtype.numpy())), TARGET.get()
    if target.opset >= 12:
        return op.Constant(value=tensor)
    name = f"ascend_ops_constant_{len(target.graph.initializers)}"
    initializer = ir.val(name, dtype, np.shape(value), const_value=tensor)
    target.graph.register_initializer(initializer)
    return initializer


def axes(*which: int) -> Value:
    """Returns the axes as a Constant node, never as an initializer.

    For opset 11, ONNX can turn only a Constant into an attribute.
    """
    return op.Constant(value=ir.tensor(np.array(which, np.int64)))


def cast(value: Value, source: DataType, target: DataType) -> Value:
    return value if source == target else op.Cast(value, to=target)


def compute_dtype(input: Value) -> DataType:
    return DataType.DOUBLE if input.dtype == DataType.DOUBLE else DataType.FLOAT


def as_vector(number: int | Value) -> Value:
    """Returns an integer argument, constant or symbolic, as a tensor of shape [1]."""
    return constant([number]) if isinstance(number, int) else op.Reshape(number, constant([1]))


def shape_of(input: Value, dims: list[int] | None = None) -> Value:
    """Returns the sizes of one of the operator's arguments, as a constant if they are static."""
    dims = list(range(len(input.shape))) if dims is None else dims
    sizes = [input.shape[dim] for dim in dims]
    if all(isinstance(size, int) for size in sizes):
        return constant(sizes)
    if TARGET.get().opset >= 15:
        return op.Gather(op.Shape(input), constant(dims))
    return op.Concat(*(as_vector(_length(input, dim)) for dim in dims), axis=0)


def _length(input: Value, dim: int) -> int | Value:
    """Returns the size of `dim` without a Shape node.

    It slices the other axes to length 0, sums over them, and takes the Size of the sum.
    """
    if isinstance(length := input.shape[dim], int):
        return length
    if others := [axis for axis in range(len(input.shape)) if axis != dim]:
        zeros = constant([0] * len(others))
        nothing = op.Cast(op.Slice(input, zeros, zeros, constant(others)), to=DataType.FLOAT)
        input = op.ReduceSum(nothing, axes(*others))
    return op.Size(input)


def reshaped(value: Value, *sizes: int | Value) -> Value:
    """Returns `value` reshaped to `sizes`, each of which is an integer or a vector."""
    vectors = [constant([size]) if isinstance(size, int) else size for size in sizes]
    # Before opset 14, a 0 always copies the input's size.
    return op.Reshape(value, op.Concat(*vectors, axis=0), allowzero=int(TARGET.get().opset >= 14))


def clamp(value: Value, low: Value, high: Value) -> Value:
    value = op.Where(op.Less(value, low), low, value)
    return op.Where(op.Greater(value, high), high, value)


def slice_axis(value: Value, axis: int, start: int | Value, end: int | Value) -> Value:
    start, end = (constant([n]) if isinstance(n, int) else n for n in (start, end))
    return op.Slice(value, start, end, constant([axis]))


def columns(matrix: Value, *which: int) -> Value:
    """Returns the given columns of `matrix`.

    It avoids Slice, because torch's optimizer merges two Slices into a Split of opset 18, whatever
    the target opset.
    """
    return op.Gather(matrix, constant(which), axis=1)


def finite_rows(matrix: Value, dtype: DataType) -> Value:
    """Returns [K, 1]: whether every value in the row is finite."""
    return op.Equal(op.ReduceSum(op.Sub(matrix, matrix), axes(1)), constant(0, dtype))


def collapse_inverted(corners: Value) -> Value:
    """Returns the [K, 4] corners, with each inverted side collapsed to length 0."""
    low, high = columns(corners, 0, 1), columns(corners, 2, 3)
    return op.Concat(low, op.Max(low, high), axis=1)
