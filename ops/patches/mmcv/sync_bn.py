"""MMCV's batch normalization across ranks, "MMSyncBN"."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ascend_ops.library.precision import widened
from ascend_ops.patches.mmcv._patch import replaces


class _SyncBatchNorm(torch.autograd.Function):
    """Batch normalization with MMCV's rules, which differ from torch's.

    Ranks are weighted equally, or by their number of images. The gradients of the weight and the
    bias are averaged over the ranks.
    """

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        momentum: float,
        eps: float,
        group: Any,
        group_size: int,
        stats_mode: str,
    ) -> Tensor:
        values = widened(input)[..., None].flatten(2)
        images, ctx.group = len(input), (group, group_size)
        ctx.count = images * values.shape[2]
        share = images if stats_mode == "N" else min(images, 1)
        own = share / max(ctx.count, 1)
        sums = _add_ranks(
            torch.cat([_sums(values) * own, values.new_full([1, 1], share)]), *ctx.group
        )
        shares = sums[-1].clamp(min=1) if stats_mode == "N" else group_size
        mean = sums[:-1] / shares
        values = values - mean
        variance = _add_ranks(_sums(values.square()) * own, *ctx.group) / shares
        if running_mean is not None and running_var is not None:
            step = sums[-1].clamp(max=1) * momentum  # 0 if no rank has an image
            count = ctx.count * group_size
            unbiased = variance * count / (count - 1) if count > 1 else variance
            running_mean += step * (mean[:, 0] - running_mean)
            running_var += step * (unbiased[:, 0] - running_var)
        scale = (variance + eps).rsqrt()
        normalized = output = values * scale
        if weight is not None and bias is not None:
            output, scale = normalized * weight[:, None] + bias[:, None], scale * weight[:, None]
        ctx.save_for_backward(normalized, scale)
        return output.reshape(input.shape).to(input.dtype, copy=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        normalized, scale = ctx.saved_tensors
        grad = widened(grad_output).reshape(normalized.shape)
        sums = torch.stack([_sums(grad * normalized), _sums(grad)])
        by_weight, by_bias = _add_ranks(sums, *ctx.group) / ctx.group[1]
        by_input = scale * (grad - (normalized * by_weight + by_bias) / max(ctx.count, 1))
        grads = by_input.reshape(grad_output.shape), None, None, by_weight[:, 0], by_bias[:, 0]
        needs = ctx.needs_input_grad
        return tuple(grads[i] if needed else None for i, needed in enumerate(needs))


def _sums(values: Tensor) -> Tensor:
    """Sums [N, C, pixels] to [C, 1]."""
    return values.sum((0, 2))[:, None]


def _add_ranks(values: Tensor, group: Any, group_size: int) -> Tensor:
    if group_size > 1:
        torch.distributed.all_reduce(values, group=group)
    return values


replaces("sync_bn", "SyncBatchNormFunction")(_SyncBatchNorm.apply)
