"""scatter_rows as ScatterElements, whose own rule for NaN in a maximum is left open."""

import math

from ascend_ops.onnx.export._nodes import (
    Value,
    as_vector,
    axes,
    cast,
    compute_dtype,
    constant,
    op,
)
from ascend_ops.onnx.export._row_groups import as_int64, in_range, scattered, sum_dtype
from ascend_ops.onnx.export._table import translates


@translates("ascend_ops::scatter_rows", lowest_opset=18)
def _scatter_rows(rows: Value, index: Value, groups: int | Value, reduce: str) -> Value:
    index, groups = as_int64(index), as_vector(groups)
    places = op.Where(in_range(index, groups), index, groups)
    dtype = compute_dtype(rows) if reduce == "max" else sum_dtype()
    values, zero, one = cast(rows, rows.dtype, dtype), constant(0, dtype), constant(1, dtype)

    def sums(terms: Value) -> Value:
        return scattered(terms, places, groups, zero, "add")

    if reduce == "sum":
        return cast(sums(values), dtype, rows.dtype)
    counts = sums(op.Unsqueeze(op.Expand(one, op.Shape(places)), axes(1)))
    if reduce == "mean":
        return cast(op.Div(sums(values), op.Max(counts, one)), dtype, rows.dtype)
    maxima = scattered(values, places, groups, constant(-math.inf, dtype), "max")
    nan_or_zero = sums(op.Where(op.Equal(values, values), zero, values))
    maxima = op.Where(op.Greater(counts, zero), op.Add(maxima, nan_or_zero), zero)
    return cast(maxima, dtype, rows.dtype)


@translates("ascend_ops::scatter_rows_with_argmax", lowest_opset=18)
def _with_argmax(rows: Value, index: Value, groups: int | Value) -> tuple[Value]:
    """A model whose rows need a gradient calls this. Only a backward would read the argmax."""
    return (_scatter_rows(rows, index, groups, "max"),)
