"""var_mean on the NPU, in float32."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Aclnn
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.shared.folding import MAX_RANK, as_matrix
from ascend_ops.var_mean import VAR_MEAN, VAR_MEAN_BACKWARD, Moments

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_VAR_MEAN = Aclnn(
    "aclnnVarMean",
    "Tensor self, int[] dim, int64 correction, bool keepdim, Tensor variance, Tensor mean",
)

# Takes float32 values near 0, the dims and the correction. Returns the variance and the mean.
Core = Callable[[Tensor, list[int], float], Moments]


@VAR_MEAN.route("aclnn", chips=("910", "A2", "A3", "950"), dtypes=_DTYPES, uses=_VAR_MEAN)
def _by_aclnn(out: Moments, input: Tensor, dim: Sequence[int], correction: float) -> None:
    _fill(out, input, dim, correction, _aclnn_moments)


@VAR_MEAN.route("stock", chips=ALL_BUT_310B, dtypes=_DTYPES)
def _by_stock(out: Moments, input: Tensor, dim: Sequence[int], correction: float) -> None:
    _fill(out, input, dim, correction, _stock_moments)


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


VAR_MEAN_BACKWARD.route("stock", chips=ALL_BUT_310B, dtypes=_DTYPES)(
    VAR_MEAN_BACKWARD.fill_from_reference
)


def _moments(values: Tensor, dims: list[int], correction: float, core: Core) -> Moments:
    low, high = _extremes(values, dims)
    # The chip subtracts a mean that is rounded to float32. That would give constant data a
    # variance, and make the variance of data far from 0 inaccurate. Subtracting a guess first
    # avoids both.
    guess = torch.where(low == high, low, values.mean(dims, keepdim=True))
    guess = torch.where(guess.isfinite(), guess, 0)
    # Slices whose sums could overflow float32 are temporarily scaled down by a power of two.
    scale = torch.ones_like(guess).masked_fill_(torch.maximum(high, -low) > 2.0**44, 2.0**-68)
    origin = guess.mul_(scale)
    variance, offset = core(torch.addcmul(-origin, values, scale), dims, correction)
    mean = offset.add_(origin).div_(scale)
    # If the slice has an infinity, its mean is the sum of its minimum and maximum.
    is_unbounded = (low == -math.inf) | (high == math.inf)
    return variance.div_(scale).div_(scale), torch.where(is_unbounded, low + high, mean)


def _extremes(values: Tensor, dims: list[int]) -> tuple[Tensor, Tensor]:
    """Returns the minimum and maximum in one pass. `aminmax` takes only one dimension."""
    *others, longest = sorted(dims, key=values.size)
    low, high = values.aminmax(dim=longest, keepdim=True)
    return (low.amin(others, True), high.amax(others, True)) if others else (low, high)


def _aclnn_moments(values: Tensor, dims: list[int], correction: float) -> Moments:
    count = math.prod(values.shape[d] for d in dims)
    # aclnnVarMean takes only integer corrections. From `count` on, its result depends on the chip.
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
