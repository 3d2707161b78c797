"""MMCV's focal losses."""

import torch
from torch import Tensor

import ascend_ops
from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import check_dtype, check_shape
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.shared.gathering import gather


@replaces("focal_loss", "sigmoid_focal_loss", "SigmoidFocalLossFunction")
def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Treats a label outside [0, classes) as background. Background rows have the weight 1."""
    _check("sigmoid_focal_loss", input, target, weight, reduction)
    classes = input.shape[1]
    labels = target.masked_fill(target < 0, classes).clamp(max=classes)
    if weight is None and reduction == "sum":
        return ascend_ops.sigmoid_focal_loss(input, labels, alpha, gamma, "sum")
    if weight is None and reduction == "mean":
        # Do not divide the sum, which can overflow in 16 bits.
        return ascend_ops.sigmoid_focal_loss(input, labels, alpha, gamma, "mean") * classes
    loss = ascend_ops.sigmoid_focal_loss(input, labels, alpha, gamma)
    if weight is None:
        return loss
    row_weights = torch.cat([weight.detach(), weight.new_ones(1)])[labels, None]
    return _reduced(widened(loss) * row_weights, reduction).to(loss.dtype)


@replaces("focal_loss", "softmax_focal_loss", "SoftmaxFocalLossFunction")
def softmax_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """A row with a negative label has no loss."""
    _check("softmax_focal_loss", input, target, weight, reduction)
    labels = target.clamp(min=0)
    log_p = gather(widened(input).log_softmax(1), 1, labels[:, None])[:, 0]
    # The clamp keeps the gradient finite for a gamma below 1.
    miss = (1 - log_p.exp()).clamp(min=torch.finfo(log_p.dtype).tiny)
    loss = (-alpha * miss**gamma * log_p).masked_fill(target < 0, 0)
    if weight is not None:
        loss = loss * weight.detach()[labels]
    return _reduced(loss, reduction).to(input.dtype)


def _check(op: str, input: Tensor, target: Tensor, weight: Tensor | None, reduction: str) -> None:
    check_shape(op, "input", input, ["N", "C"])
    check_shape(op, "target", target, input.shape[:1])
    check_dtype(op, "target", target, [torch.int64])
    if weight is not None:
        check_shape(op, "weight", weight, input.shape[1:])
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{op}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")


def _reduced(loss: Tensor, reduction: str) -> Tensor:
    """Applies the reduction. As in MMCV, the mean divides by the number of rows."""
    if reduction == "none":
        return loss
    return loss.sum() / len(loss) if reduction == "mean" else loss.sum()
