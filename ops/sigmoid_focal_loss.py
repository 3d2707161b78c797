"""sigmoid_focal_loss: binary cross-entropy in which easy examples count less."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, SupportsFloat

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library import Operator, as_float, check_tensor, cpu, fx_node, has_proxy, widened
from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta import sigmoid_focal_loss as rules
from ascend_ops.meta.checks import known
from ascend_ops.shared.ordered_sum import ORDERED_SUM

_OP = "sigmoid_focal_loss"
HEADROOM = 2.0**20  # scales down two huge terms, whose difference may still be finite
_WORTH_A_CALL = 4096  # from this many logits per sample, vmap makes a call for each sample
_FEW_SAMPLES = 8  # this many separate calls cost less than one ordered sum
_LINEAR_FROM = 40  # from here on, softplus(x) equals x even in float64


def sigmoid_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: SupportsFloat = 0.25,
    gamma: SupportsFloat = 2,
    reduction: str = "none",
) -> Tensor:
    """Returns RetinaNet's loss: ``alpha_t * (1 - p_t) ** gamma`` times the binary cross-entropy.

    This is the same function as torchvision's, but its values and gradients stay accurate for
    saturated logits.

    Args:
        inputs: logits of a float dtype, in any shape.
        targets: either floats in the shape of ``inputs``, or int64 labels. Floats are 1 for a
            positive and 0 for a negative, and get a gradient too. Labels have shape ``[...]`` for
            logits ``[..., C]``, and each is a class index, or ``C`` for the background. Any other
            label raises ``IndexError`` on the CPU, and gives NaN on other devices.
        alpha: the weight of positives, from 0 to 1. Negatives get ``1 - alpha``. Pass -1 for no
            weighting.
        gamma: the exponent that lowers the loss of easy examples. It must be 0 or more.
        reduction: ``"none"``, or the ``"sum"`` or ``"mean"`` over all logits.

    Returns:
        The loss, in the wider dtype of the two tensors. Under autocast it is at least float32.
    """
    if has_proxy(inputs, targets, alpha, gamma, reduction):
        return fx_node(sigmoid_focal_loss, inputs, targets, alpha, gamma, reduction)
    check_tensor(_OP, "inputs", inputs)
    check_tensor(_OP, "targets", targets)
    rules.check_reduction(_OP, reduction)
    alpha, gamma = as_float(_OP, "alpha", alpha), as_float(_OP, "gamma", gamma)
    return SIGMOID_FOCAL_LOSS.fast_call(inputs, targets, alpha, gamma, reduction)


def class_weights(alpha: float) -> tuple[float, float]:
    """Returns the weight of a negative and the weight of a positive."""
    return (1.0, 1.0) if alpha < 0 else (1 - alpha, alpha)


def check_labels(inputs: Tensor, targets: Tensor) -> None:
    """Raises for a label out of range, but only on the CPU, where the check needs no wait."""
    if targets.is_floating_point() or not targets.is_cpu:
        return
    classes = inputs.shape[-1]
    if (is_bad := (targets < 0) | (targets > classes)).any():
        raise IndexError(
            f"{_OP}: targets must be labels from 0 to {classes}, which is the background, "
            f"got {targets[is_bad][0].item()}"
        )


class _Terms(NamedTuple):
    """The terms of the loss. Logits whose target is above 0.5 are negated.

    The target of a negated logit becomes 1 - target. So no small probability is computed by
    subtraction from 1, and one sigmoid and one softplus are enough.
    """

    finite: Tensor  # the logit, clamped
    sign: Tensor  # -1 where the logit is negated; NaN for a bad label
    logit: Tensor
    target: Tensor | None  # None for labels, whose target is always 0
    spread: Tensor | None  # 1 - 2 * target
    p: Tensor
    miss: Tensor  # 1 - p_t
    entropy: Tensor  # the cross-entropy
    weight: Tensor  # alpha_t


def _terms(inputs: Tensor, targets: Tensor, alpha: float) -> _Terms:
    dtype = compute_dtype(rules.loss_dtype(inputs, targets))
    finite = inputs.to(dtype).clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    one, (of_negative, of_positive) = finite.new_ones(()), class_weights(alpha)
    if targets.is_floating_point():
        targets = targets.to(dtype)
        is_turned = targets > 0.5
        sign, target = (
            torch.where(is_turned, -one, one),
            torch.where(is_turned, 1 - targets, targets),
        )
        weight = torch.add(one * of_negative, targets, alpha=of_positive - of_negative)
    else:
        labels, classes = targets[..., None], inputs.shape[-1]
        is_turned = labels == torch.arange(classes, device=labels.device)
        one_or_nan = torch.where((labels < 0) | (labels > classes), one * math.nan, one)
        sign, target = torch.where(is_turned, -one, one_or_nan), None
        weight = torch.where(is_turned, one * of_positive, one * of_negative)
    logit = finite * sign
    p, entropy = logit.sigmoid(), F.softplus(logit, threshold=_LINEAR_FROM)
    if target is None:
        return _Terms(finite, sign, logit, None, None, p, p, entropy, weight)
    spread = torch.sub(one, target, alpha=2)
    miss, entropy = target.addcmul(spread, p), entropy.addcmul(target, logit, value=-1)
    return _Terms(finite, sign, logit, target, spread, p, miss, entropy, weight)


def losses(inputs: Tensor, targets: Tensor, alpha: float, gamma: float) -> Tensor:
    terms = _terms(inputs, targets, alpha)
    loss = terms.weight * terms.miss**gamma * terms.entropy
    # Only an infinite logit differs from its clamped value. If it is wrong, its loss is infinite.
    return loss.masked_fill_((terms.finite != inputs) & (loss > 1), math.inf)


def reference(
    inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> Tensor:
    check_labels(inputs, targets)
    loss = losses(inputs, targets, alpha, gamma)
    if reduction == "none":
        return loss
    return loss.sum() / (loss.numel() if reduction == "mean" else 1)


def gradient(
    grad: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    of_targets: bool,
) -> Tensor:
    _, sign, logit, target, spread, p, miss, entropy, weight = _terms(inputs, targets, alpha)
    if gamma < 2:  # the first or second derivative has a negative power of `miss`
        least = torch.finfo(miss.dtype).tiny ** 0.5
        miss = miss.masked_fill(miss.abs() < least, least)
    power = miss if gamma == 2 else miss ** (gamma - 1)
    if of_targets:
        of_negative, of_positive = class_weights(alpha)
        focus, turned_weight = power * miss, weight * sign
        by_entropy = (of_positive - of_negative) * focus + turned_weight * gamma * power * (
            1 - 2 * p
        )
        slope = (
            by_entropy / HEADROOM * entropy - turned_weight / HEADROOM * focus * logit
        ) * HEADROOM
    else:
        by_entropy = miss * (p if target is None else p - target)
        by_miss = torch.ops.aten.sigmoid_backward(entropy, p)
        if spread is None:
            slope = by_entropy.add(by_miss, alpha=gamma)
        else:
            slope = by_entropy.addcmul(by_miss, spread, value=gamma)
        slope = slope * power * weight * sign
    return (slope * grad.to(slope.dtype)).to((targets if of_targets else inputs).dtype)


def backward_reference(
    grad: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    of_targets: bool,
) -> Tensor:
    check_labels(inputs, targets)
    return gradient(grad, inputs, targets, alpha, gamma, of_targets)


_ARGUMENTS = "Tensor inputs, Tensor targets, float alpha, float gamma"
_REFUSES = {
    "npu float64": "the chips compute in float32",
    "torchair": "GE's SigmoidFocalLoss takes only labels, and its accuracy is not known",
}
SIGMOID_FOCAL_LOSS = Operator(
    f"ascend_ops::sigmoid_focal_loss({_ARGUMENTS}, str reduction) -> Tensor",
    rules.sigmoid_focal_loss,
    reference,
    refuses=_REFUSES,
)
SIGMOID_FOCAL_LOSS_BACKWARD = Operator(
    f"ascend_ops::sigmoid_focal_loss_backward(Tensor grad, {_ARGUMENTS}, bool of_targets)"
    " -> Tensor",
    rules.sigmoid_focal_loss_backward,
    backward_reference,
    refuses=_REFUSES,
)
SIGMOID_FOCAL_LOSS_BACKWARD.differentiate_as(gradient)
SIGMOID_FOCAL_LOSS.reuses_memory = SIGMOID_FOCAL_LOSS_BACKWARD.reuses_memory = True


def unexpanded(grad: Tensor) -> Tensor:
    """Returns `grad` as a 0-d tensor if it broadcasts one value, as the gradient of a sum does."""
    repeats = grad.dim() and grad.numel() and not any(grad.stride())
    return grad.as_strided((), ()) if repeats else grad


def _for_cpu(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Prepares a tensor for a kernel that computes in `dtype`.

    The kernels themselves convert only between 16-bit floats and float32.
    """
    own = tensor.dtype
    fits = own is dtype or not own.is_floating_point or compute_dtype(own) is dtype
    return (tensor if fits else tensor.to(dtype)).contiguous()


@SIGMOID_FOCAL_LOSS.cpu_kernel
def _on_cpu(
    out: Tensor, inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> None:
    dtype = compute_dtype(out.dtype)
    tensors = _for_cpu(inputs, dtype), _for_cpu(targets, dtype)
    settings = *class_weights(alpha), gamma, reduction == "mean"
    if not cpu.kernels.sigmoid_focal_loss(cpu.width, out, *tensors, *settings):
        check_labels(inputs, targets)


@SIGMOID_FOCAL_LOSS_BACKWARD.cpu_kernel
def _backward_on_cpu(
    out: Tensor,
    grad: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    of_targets: bool,
) -> None:
    dtype = compute_dtype(rules.loss_dtype(inputs, targets))
    wide, *tensors = (_for_cpu(t, dtype) for t in (out, unexpanded(grad), inputs, targets))
    settings = *class_weights(alpha), gamma, of_targets
    if not cpu.kernels.sigmoid_focal_loss_backward(cpu.width, wide, *tensors, *settings):
        check_labels(inputs, targets)
    if wide is not out:
        out.copy_(wide)


def _backward(
    grad: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    reduction: str,
    needs_grad: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    if reduction == "mean":
        grad = widened(grad) / inputs.numel()
    call = grad, inputs, targets, alpha, gamma
    return (
        SIGMOID_FOCAL_LOSS_BACKWARD.fast_call(*call, False) if needs_grad[0] else None,
        SIGMOID_FOCAL_LOSS_BACKWARD.fast_call(*call, True) if needs_grad[1] else None,
    )


def _reduced(values: Tensor, reduction: str, kept: int = 0) -> Tensor:
    """Reduces all but the first `kept` dimensions, in the same order for any thread count."""
    if reduction == "none":
        return values
    count = math.prod(values.shape[kept:])
    total = ORDERED_SUM.op(values.reshape(*values.shape[:kept], count), [kept]).squeeze(kept)
    return total / count if reduction == "mean" else total


def _jvp(
    tangents: Sequence[Tensor],
    loss: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    reduction: str,
) -> Tensor:
    dtype, has_labels = compute_dtype(loss.dtype), not targets.is_floating_point()
    call = inputs.to(dtype), targets if has_labels else targets.to(dtype), alpha, gamma
    change = SIGMOID_FOCAL_LOSS_BACKWARD.op(tangents[0], *call, False)
    if not has_labels:
        change = change + SIGMOID_FOCAL_LOSS_BACKWARD.op(tangents[1], *call, True)
    return _reduced(change, reduction).to(loss.dtype)


SIGMOID_FOCAL_LOSS.derivatives(["inputs", "targets"], backward=_backward, jvp=_jvp)


@SIGMOID_FOCAL_LOSS.autocast
def _in_float32(
    inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> Tensor:
    """Computes in at least float32, as torch's losses do, because a sum can overflow float16."""
    inputs = widened(inputs) if inputs.is_floating_point() else inputs
    return SIGMOID_FOCAL_LOSS.op(inputs, targets, alpha, gamma, reduction)


def _with_batch(size: int, batched: Collection[str], **tensors: Tensor) -> list[Tensor]:
    return [t if name in batched else t.expand(size, *t.shape) for name, t in tensors.items()]


def _is_quicker_by_sample(size: int, inputs: Tensor) -> bool:
    return known(size <= _FEW_SAMPLES) or known(size * _WORTH_A_CALL <= inputs.numel())


@SIGMOID_FOCAL_LOSS.vmap
def _vmap(
    size: int,
    batched: Collection[str],
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    reduction: str,
) -> Tensor:
    inputs, targets = _with_batch(size, batched, inputs=inputs, targets=targets)
    loss_of = SIGMOID_FOCAL_LOSS.fast_call
    if reduction != "none" and known(size > 0) and _is_quicker_by_sample(size, inputs):
        samples = zip(inputs.unbind(), targets.unbind(), strict=True)
        return torch.stack([loss_of(*sample, alpha, gamma, reduction) for sample in samples])
    loss = loss_of(widened(inputs), targets, alpha, gamma, "none")
    return _reduced(loss, reduction, kept=1).to(rules.loss_dtype(inputs, targets))


@SIGMOID_FOCAL_LOSS_BACKWARD.vmap
def _backward_vmap(
    size: int,
    batched: Collection[str],
    grad: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    of_targets: bool,
) -> Tensor:
    grad, inputs, targets = _with_batch(size, batched, grad=grad, inputs=inputs, targets=targets)
    if grad.dim() == 1:
        grad = grad.reshape(size, *[1] * (inputs.dim() - 1)).expand(inputs.shape)
    return SIGMOID_FOCAL_LOSS_BACKWARD.fast_call(grad, inputs, targets, alpha, gamma, of_targets)
