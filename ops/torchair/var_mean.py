"""Converts var_mean to plain reductions."""

import math
from collections.abc import Sequence

from torchair._ge_concrete_graph import ge_apis as ge
from torchair.ge import Const, Tensor

from ascend_ops import meta
from ascend_ops.torchair._converters import DOUBLE, FLOAT, INT64, OPS, cast, converter


@converter(OPS.var_mean.default)
def _var_mean(
    input: Tensor, dim: Sequence[int], correction: float, keepdim: bool
) -> tuple[Tensor, Tensor]:
    """Uses two passes, since GE's variance node takes no fractional correction and no bfloat16."""
    dtype = DOUBLE if input.dtype == DOUBLE else FLOAT
    dims = meta.reduced_dims(input.rank, dim)
    values, axes = cast(input, input.dtype, dtype), Const(dims, INT64)
    count = _count(input, dims, dtype)
    degrees = ge.Maximum(ge.Sub(count, Const(correction, dtype)), Const(0.0, dtype))

    # Subtracting the slice's maximum makes the deviations of a constant slice exactly 0. Dividing
    # by the slice's range keeps their squares from overflowing.
    drops = ge.Sub(ge.ReduceMax(values, axes, keep_dims=True), values)
    unit = ge.Maximum(ge.ReduceMax(drops, axes, keep_dims=True), Const(1.0, dtype))
    drops = ge.RealDiv(drops, unit)
    deviations = ge.Sub(drops, ge.RealDiv(ge.ReduceSum(drops, axes, keep_dims=True), count))
    squares = ge.ReduceSum(ge.Square(deviations), axes, keep_dims=True)
    variance = ge.Mul(ge.Mul(ge.RealDiv(squares, degrees), unit), unit)
    if dims and not keepdim:
        variance = ge.Squeeze(variance, axis=dims)

    # Divide first, so that the sum cannot overflow. count / count makes an empty slice NaN.
    shares = ge.ReduceSum(ge.RealDiv(values, count), axes, keep_dims=keepdim)
    mean = ge.Mul(shares, ge.RealDiv(count, count))
    return cast(variance, dtype, input.dtype), cast(mean, dtype, input.dtype)


def _count(input: Tensor, dims: list[int], dtype: int) -> Tensor:
    count = math.prod(input.symsize[dim] for dim in dims)
    if isinstance(count, int):
        return Const(float(count), dtype)
    sizes = ge.Gather(ge.Shape(input, dtype=INT64), Const(dims, INT64))
    return ge.Cast(ge.ReduceProd(sizes, Const([0], INT64)), dst_type=dtype)
