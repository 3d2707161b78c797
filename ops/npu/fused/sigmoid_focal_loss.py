"""The fused routes of sigmoid_focal_loss. The kernels take float32, which autocast gives them."""

import math
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import widened
from ascend_ops.npu.fused.launch import core_count, fused_route, launch
from ascend_ops.npu.sigmoid_focal_loss import store_sum
from ascend_ops.shared.folding import reshape_any
from ascend_ops.sigmoid_focal_loss import (
    SIGMOID_FOCAL_LOSS,
    SIGMOID_FOCAL_LOSS_BACKWARD,
    class_weights,
    unexpanded,
)

_TILE = 2560
_LONGEST_RUN = 64  # tiles in one running sum
_MOST_CLASSES = 2**20  # up to here, float32 computes each logit's row correctly


def _declines(inputs: Tensor, targets: Tensor) -> str | None:
    if not targets.is_floating_point() and inputs.shape[-1] > _MOST_CLASSES:
        return f"it takes labels of at most {_MOST_CLASSES} classes"
    return None


def _flat(tensor: Tensor) -> Tensor:
    return reshape_any(tensor, (tensor.numel(),)).contiguous()


def _arguments(inputs: Tensor, targets: Tensor, alpha: float, gamma: float) -> tuple[Any, ...]:
    """Returns the arguments that both kernels take after their output."""
    has_labels = not targets.is_floating_point()
    return (
        widened(_flat(inputs)),
        _flat(targets) if has_labels else widened(_flat(targets)),
        inputs.numel(),
        inputs.shape[-1] if has_labels else 1,
        *class_weights(alpha),
        gamma,
        math.nan if gamma % 1 else (-1.0) ** gamma,
    )


def _float32_for(out: Tensor) -> Tensor:
    return out if out.dtype is torch.float32 else out.new_empty(out.numel(), dtype=torch.float32)


@fused_route(SIGMOID_FOCAL_LOSS, declines=_declines)
def _forward(
    out: Tensor, inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> None:
    from ascend_ops.npu.fused.kernels.sigmoid_focal_loss import forward

    tiles, cores = math.ceil(inputs.numel() / _TILE), core_count(out.device)
    rounds = max(math.ceil(tiles / (cores * _LONGEST_RUN)), 1)
    run = max(math.ceil(tiles / (cores * rounds)), 1)
    items, is_summed = math.ceil(tiles / run), reduction != "none"
    values = out.new_empty(items, dtype=torch.float32) if is_summed else _float32_for(out)
    arguments = _arguments(inputs, targets, alpha, gamma)
    launch(forward, items, values, *arguments, run, int(is_summed), TILE=_TILE)
    if is_summed:
        store_sum(out, values, inputs.numel(), reduction)
    elif values is not out:
        out.view(-1).copy_(values)


@fused_route(SIGMOID_FOCAL_LOSS_BACKWARD, declines=_declines)
def _backward(
    out: Tensor,
    grad: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    of_targets: bool,
) -> None:
    from ascend_ops.npu.fused.kernels.sigmoid_focal_loss import backward

    grad, values = unexpanded(grad), _float32_for(out)
    arguments = (
        *_arguments(inputs, targets, alpha, gamma),
        _flat(grad).float(),
        int(grad.dim() == 0),
    )
    launch(
        backward,
        math.ceil(out.numel() / _TILE),
        values,
        *arguments,
        OF_TARGETS=of_targets,
        TILE=_TILE,
    )
    if values is not out:
        out.view(-1).copy_(values)
