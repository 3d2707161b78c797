"""sigmoid_focal_loss for NPU tensors: the reference's formulas, on a block of logits at a time."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.shared.folding import reshape_any
from ascend_ops.sigmoid_focal_loss import (
    SIGMOID_FOCAL_LOSS,
    SIGMOID_FOCAL_LOSS_BACKWARD,
    gradient,
    losses,
    unexpanded,
)

_BLOCK = 7 * 2**19  # logits per block, which keeps the temporaries under 256 MiB


def store_sum(out: Tensor, parts: Tensor, count: int, reduction: str) -> None:
    if reduction == "sum" and out.dtype is parts.dtype:
        torch.sum(parts, 0, out=out)
    else:
        out.copy_(parts.sum() / (count if reduction == "mean" else 1))


def _blocks(targets: Tensor, *like_inputs: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Returns matching blocks of all the tensors, in which each row has one target or label."""
    classes = like_inputs[0].shape[targets.dim() :]
    rows = max(_BLOCK // max(math.prod(classes), 1), 1)
    flat = [reshape_any(tensor, (targets.numel(), *classes)) for tensor in like_inputs]
    parts = (tensor.split(rows) for tensor in (reshape_any(targets, (targets.numel(),)), *flat))
    return zip(*parts, strict=True)


@SIGMOID_FOCAL_LOSS.route("stock", chips=ALL_BUT_310B)
def _forward(
    out: Tensor, inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> None:
    if reduction == "none":
        for truth, logits, part in _blocks(targets, inputs, out):
            part.copy_(losses(logits, truth, alpha, gamma))
    else:
        sums = [losses(x, truth, alpha, gamma).sum() for truth, x in _blocks(targets, inputs)]
        store_sum(out, torch.stack(sums), inputs.numel(), reduction)


@SIGMOID_FOCAL_LOSS_BACKWARD.route("stock", chips=ALL_BUT_310B)
def _backward(
    out: Tensor,
    grad: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    of_targets: bool,
) -> None:
    grad = unexpanded(grad)
    for truth, logits, part, *own in _blocks(targets, inputs, out, *([grad] if grad.dim() else [])):
        part.copy_(gradient(own[0] if own else grad, logits, truth, alpha, gamma, of_targets))
