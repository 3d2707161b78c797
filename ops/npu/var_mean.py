"""var_mean on the NPU, in float32."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Aclnn
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.folding import MAX_RANK, as_matrix, is_beyond_copies, reshape_any
from ascend_ops.var_mean import VAR_MEAN, Moments

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)  # no chip has float64 moments
_VAR_MEAN = Aclnn(
    "aclnnVarMean",
    "Tensor self, int[] dim, int64 correction, bool keepdim, Tensor variance, Tensor mean",
)

# Gives the moments of float32 values that are near 0, over some dims and with a correction.
Core = Callable[[Tensor, list[int], float], Moments]


@VAR_MEAN.route("aclnn", chips=("910", "A2", "A3", "950"), dtypes=_DTYPES, uses=_VAR_MEAN)
def _by_aclnn(out: Moments, input: Tensor, dim: Sequence[int], correction: float) -> None:
    _fill(out, input, dim, correction, _aclnn_moments)


@VAR_MEAN.route("stock", chips=ALL_BUT_310B, dtypes=_DTYPES)
def _by_stock(out: Moments, input: Tensor, dim: Sequence[int], correction: float) -> None:
    _fill(out, input, dim, correction, _stock_moments)


def _folded(input: Tensor, dim: Sequence[int], correction: float, keepdim: bool) -> Any:
    """The derivatives are made of stock operators, which stop at rank 8."""
    shape = meta.var_mean(input, dim, correction, keepdim)[0].shape
    matrix = as_matrix(input, meta.reduced_dims(input.dim(), dim))
    return tuple(
        reshape_any(moment, shape) for moment in VAR_MEAN.op(matrix, [1], correction, False)
    )


VAR_MEAN.differentiate_as(_folded, when=lambda input: is_beyond_copies(input))


def _fill(out: Moments, input: Tensor, dim: Sequence[int], correction: float, core: Core) -> None:
    if input.numel() == 0:
        for moment in out:
            moment.view(-1).fill_(math.nan)
        return
    dims = meta.reduced_dims(input.dim(), dim)
    if not 0 < input.dim() <= MAX_RANK:
        input, dims = as_matrix(input, dims), [1]
    for moment, value in zip(out, _moments(input.float(), dims, correction, core), strict=True):
        moment.view(value.shape).copy_(value)


def _moments(values: Tensor, dims: list[int], correction: float, core: Core) -> Moments:
    # Slices whose sums could overflow float32 are scaled down meanwhile, by a power of two.
    peak = values.abs().amax(dims, keepdim=True)
    scale = torch.ones_like(peak).masked_fill_(peak > 2.0**44, 2.0**-68)
    values = values * scale
    # The chip subtracts a mean rounded to float32, which would give constant data a variance and
    # spoil that of data far from 0. Differences from one of the values have neither trouble.
    first = values[tuple(slice(1) if d in dims else slice(None) for d in range(values.dim()))]
    first, mean = first.clone(), values.mean(dims, keepdim=True)
    variance, offset = core(values.sub_(first), dims, correction)
    # `first + offset` would cancel if the first value is an outlier, so it serves only when exact.
    mean = torch.where(offset == 0, first, mean)
    return variance.div_(scale).div_(scale), mean.div_(scale)


def _aclnn_moments(values: Tensor, dims: list[int], correction: float) -> Moments:
    count = math.prod(values.shape[d] for d in dims)
    # aclnnVarMean takes whole corrections, and from N on its answer depends on the chip.
    applied = int(correction) if correction < count and correction % 1 == 0 else 0
    variance, mean = meta.var_mean(values, dims, correction, True)
    _VAR_MEAN(values, dims, applied, True, variance, mean)
    return variance if applied else _corrected(variance, count, correction), mean


def _stock_moments(values: Tensor, dims: list[int], correction: float) -> Moments:
    mean = values.mean(dims, keepdim=True)
    deviations = values - mean
    variance = deviations.mul_(deviations).mean(dims, keepdim=True)
    return _corrected(variance, math.prod(values.shape[d] for d in dims), correction), mean


def _corrected(variance: Tensor, count: int, correction: float) -> Tensor:
    if correction == 0:
        return variance
    return variance.mul_(count / (count - correction) if correction < count else math.inf)
