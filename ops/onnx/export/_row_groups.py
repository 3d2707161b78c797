"""What scatter_rows and bev_pool share. A graph cannot raise, so a bad index names a spare row."""

from ascend_ops.onnx.export._nodes import DataType, Value, axes, cast, constant, op, slice_axis
from ascend_ops.onnx.export._target import TARGET


def sum_dtype() -> DataType:
    """ScatterElements keeps a running sum. The chips have no float64."""
    return DataType.FLOAT if TARGET.get().cann else DataType.DOUBLE


def as_int64(index: Value) -> Value:
    return cast(index, index.dtype, DataType.INT64)


def in_range(index: Value, limit: Value) -> Value:
    return op.And(op.GreaterOrEqual(index, constant(0)), op.Less(index, limit))


def scattered(rows: Value, places: Value, groups: Value, start: Value, reduction: str) -> Value:
    """[groups, C], from `start`, of [P, C] rows. `places` is [P], and may name the spare row."""
    size = op.Concat(op.Add(groups, constant(1)), op.Shape(rows, start=1), axis=0)
    places = op.Expand(op.Unsqueeze(places, axes(1)), op.Shape(rows))
    reduced = op.ScatterElements(op.Expand(start, size), places, rows, axis=0, reduction=reduction)
    return slice_axis(reduced, 0, 0, groups)
