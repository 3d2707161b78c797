"""torchvision's deform_conv2d. Its groups follow from the shapes, and so are not passed on."""

from typing import Any

import torch
from torch import Tensor

from ascend_ops.deform_conv2d import DEFORM_CONV2D, DEFORM_CONV2D_BACKWARD, bias_gradient
from ascend_ops.library.precision import widened
from ascend_ops.patches.torchvision._patch import replaces


def _sampling(mask: Tensor, settings: tuple[Any, ...]) -> tuple[Any, ...]:
    """Returns the mask, stride, padding and dilation in the form that our operator takes."""
    return mask if settings[-1] else None, settings[0:2], settings[2:4], settings[4:6]


@replaces("deform_conv2d")
def _forward(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Any
) -> Tensor:
    # Programs and tests match these first words of torchvision's message.
    if settings[-1] and mask.dim() == offset.dim() == 4 and mask.shape[1] != offset.shape[1] // 2:
        raise RuntimeError(
            f"deform_conv2d: mask.shape[1] is not valid: it must be half of offset's, "
            f"{offset.shape[1] // 2}, got {mask.shape[1]}"
        )
    return DEFORM_CONV2D.op(input, offset, weight, bias, *_sampling(mask, settings)).contiguous()


@replaces("_deform_conv2d_backward")
def _backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *settings: Any,
) -> tuple[Tensor, ...]:
    has_mask = settings[-1]
    by_input, by_offset, by_weight, by_mask = DEFORM_CONV2D_BACKWARD.op(
        grad, input, offset, weight, *_sampling(mask, settings), [True, True, True, has_mask]
    )
    by_mask = by_mask if has_mask else mask.new_zeros(mask.shape)
    return by_input.contiguous(), by_weight, by_offset, by_mask, bias_gradient(grad)


@replaces("deform_conv2d", ("AutocastPrivateUse1",))
def _in_float32(input: Tensor, *args: Any) -> Tensor:
    """Runs in float32 under autocast, as torchvision does on the devices that it supports."""
    wide = [widened(arg) if isinstance(arg, Tensor) else arg for arg in (input, *args)]
    with torch.autocast(input.device.type, enabled=False):
        return torch.ops.torchvision.deform_conv2d(*wide).to(input.dtype)
