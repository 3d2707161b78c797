"""var_mean on the NPU, in float32."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops._folding import NPU_MAX_RANK, as_matrix
from ascend_ops.npu import chips
from ascend_ops.npu._kernel import npu_kernel
from ascend_ops.npu._launcher import aclnn
from ascend_ops.var_mean import VAR_MEAN, Moments


@npu_kernel(VAR_MEAN, "var_mean", "input")
def _on_npu(out: Moments, input: Tensor, dim: Sequence[int], correction: float, _: bool) -> None:
    if input.numel() == 0:
        for moment in out:
            moment.view(-1).fill_(math.nan)
        return
    dims = meta.reduced_dims(input.dim(), dim)
    if not 0 < input.dim() <= NPU_MAX_RANK:
        input, dims = as_matrix(input, dims), [1]
    for moment, value in zip(out, _moments(input.float(), dims, correction), strict=True):
        moment.view(value.shape).copy_(value)


def _moments(values: Tensor, dims: list[int], correction: float) -> Moments:
    # Slices whose sums could overflow float32 are scaled down meanwhile, by a power of two.
    peak = values.abs().amax(dims, keepdim=True)
    scale = torch.ones_like(peak).masked_fill_(peak > 2.0**44, 2.0**-68)
    values = values * scale
    # The chip subtracts a mean rounded to float32, which would give constant data a variance and
    # spoil that of data far from 0. Differences from one of the values have neither trouble.
    first = values[tuple(slice(1) if d in dims else slice(None) for d in range(values.dim()))]
    first, mean = first.clone(), values.mean(dims, keepdim=True)
    variance, offset = _var_mean(values.sub_(first), dims, correction)
    # `first + offset` would cancel if the first value is an outlier, so it serves only when exact.
    mean = torch.where(offset == 0, first, mean)
    return variance.div_(scale).div_(scale), mean.div_(scale)


def _var_mean(values: Tensor, dims: list[int], correction: float) -> Moments:
    count = math.prod(values.shape[d] for d in dims)
    if not chips.current_chip().var_mean:
        mean, applied = values.mean(dims, keepdim=True), 0
        deviations = values - mean
        variance = deviations.mul_(deviations).mean(dims, keepdim=True)
    else:
        # aclnnVarMean takes whole corrections, and from N on its answer depends on the chip.
        applied = int(correction) if correction < count and correction % 1 == 0 else 0
        shape = [1 if d in dims else size for d, size in enumerate(values.shape)]
        variance, mean = values.new_empty(shape), values.new_empty(shape)
        aclnn().var_mean(variance, mean, values, dims, applied, True)
    if applied != correction:
        variance.mul_(count / (count - correction) if correction < count else math.inf)
    return variance, mean
