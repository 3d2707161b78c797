"""The shape rules of sigmoid_focal_loss and its gradients."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS, check_device, check_dtype, check_shape, require

REDUCTIONS = ("none", "mean", "sum")
MAX_GAMMA = 2**16


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> Tensor:
    """Returns a contiguous loss in the promoted dtype: shaped like `inputs`, or 0-d if reduced."""
    op = "sigmoid_focal_loss"
    _check(op, inputs, targets, alpha, gamma)
    check_reduction(op, reduction)
    shape = inputs.shape if reduction == "none" else ()
    return inputs.new_empty(shape, dtype=loss_dtype(inputs, targets))


def sigmoid_focal_loss_backward(
    grad: Tensor, inputs: Tensor, targets: Tensor, alpha: float, gamma: float, of_targets: bool
) -> Tensor:
    """Returns the contiguous gradient of `inputs`, or of `targets` if `of_targets`.

    For a reduced loss, `grad` is 0-d.
    """
    op = "sigmoid_focal_loss_backward"
    _check(op, inputs, targets, alpha, gamma)
    check_dtype(op, "grad", grad, FLOATS)
    check_device(op, "grad", grad, "inputs", inputs)
    check_shape(op, "grad", grad, inputs.shape if grad.dim() else ())
    if of_targets:
        check_dtype(op, "targets", targets, FLOATS)
    return (targets if of_targets else inputs).new_empty(inputs.shape)


def loss_dtype(inputs: Tensor, targets: Tensor) -> torch.dtype:
    return torch.promote_types(inputs.dtype, targets.dtype)


def check_reduction(op: str, reduction: object) -> None:
    if not isinstance(reduction, str) or reduction not in REDUCTIONS:
        raise ValueError(f"{op}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")


def _check(op: str, inputs: Tensor, targets: Tensor, alpha: float, gamma: float) -> None:
    check_dtype(op, "inputs", inputs, FLOATS)
    check_dtype(op, "targets", targets, (*FLOATS, torch.int64))
    check_device(op, "targets", targets, "inputs", inputs)
    if targets.is_floating_point():
        check_shape(op, "targets", targets, inputs.shape)
    else:
        require(inputs.dim() > 0, lambda: f"{op}: inputs must have classes for labels, got 0-d")
        check_shape(op, "int64 targets, one label a row,", targets, inputs.shape[:-1])
    if not (0 <= alpha <= 1 or alpha == -1):
        raise ValueError(f"{op}: alpha must be from 0 to 1, or -1 for no weight, got {alpha}")
    if not 0 <= gamma <= MAX_GAMMA:
        raise ValueError(f"{op}: gamma must be from 0 to {MAX_GAMMA}, got {gamma}")
