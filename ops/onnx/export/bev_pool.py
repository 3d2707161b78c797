"""bev_pool as two Gathers and a ScatterElements. Unlike the operator, it stores the products."""

from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    as_vector,
    axes,
    cast,
    constant,
    op,
    shape_of,
)
from ascend_ops.onnx.export._row_groups import as_int64, in_range, scattered, sum_dtype
from ascend_ops.onnx.export._table import translates


@translates("ascend_ops::bev_pool", lowest_opset=16)
def _bev_pool(
    depth: Value | None,
    features: Value,
    depth_index: Value | None,
    feature_index: Value,
    cell_index: Value,
    cells: int | Value,
    transposed: bool,
) -> Value:
    dtype, result = sum_dtype(), features.dtype
    cell_index, cells = as_int64(cell_index), as_vector(cells)
    terms, is_listed = _gathered(features, feature_index, dtype)
    if depth is not None:
        weights, has_weight = _gathered(depth, depth_index, dtype)
        terms = op.Mul(terms, op.Unsqueeze(weights, axes(1)))
        is_listed = op.And(is_listed, has_weight)
        if depth.dtype != result:
            result = DataType.DOUBLE if DataType.DOUBLE in (depth.dtype, result) else DataType.FLOAT
    places = op.Where(op.And(is_listed, in_range(cell_index, cells)), cell_index, cells)
    return cast(scattered(terms, places, cells, constant(0, dtype), "add"), dtype, result)


def _gathered(table: Value, index: Value, dtype: DataType) -> tuple[Value, Value]:
    """`table[index]`, and whether each index is in range."""
    index, length, rank = as_int64(index), shape_of(table, [0]), len(table.shape)
    is_inside = in_range(index, length)
    pads = constant([0] * rank + [1] + [0] * (rank - 1))
    with_spare = op.Pad(cast(table, table.dtype, dtype), pads)
    return op.Gather(with_spare, op.Where(is_inside, index, length), axis=0), is_inside
