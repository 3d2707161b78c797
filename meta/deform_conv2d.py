"""The shape rules of deform_conv2d and its gradients."""

from collections.abc import Sequence

from torch import Tensor

from ascend_ops.meta.checks import (
    FLOATS,
    check_device,
    check_dtype,
    check_shape,
    exceeds,
    known,
    require,
)
from ascend_ops.meta.roi import empty_map, is_channels_last

MAX_PIXELS = 2**31 - 2
MAX_STEP = 2**31 - 1


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    """Returns [N, O, OH, OW], in the dtype and memory format of the input."""
    op = "deform_conv2d"
    shape = _result_shape(op, input, offset, weight, mask, stride, padding, dilation)
    if bias is not None:
        _check_beside(op, "bias", bias, input, shape[1:2])
    return empty_map(input, shape, is_channels_last(input), input.dtype)


def deform_conv2d_backward(
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    wanted: Sequence[bool],
) -> tuple[Tensor, ...]:
    """Returns the gradients of input, offset, weight and mask.

    A gradient that is not `wanted` has shape [0].
    """
    op = "deform_conv2d_backward"
    shape = _result_shape(op, input, offset, weight, mask, stride, padding, dilation)
    _check_beside(op, "grad", grad, input, shape)
    if len(wanted) != 4 or (wanted[3] and mask is None):
        raise ValueError(
            f"{op}: wanted must be four flags, the last for a mask if there is one, "
            f"got {list(wanted)}"
        )
    return tuple(
        empty_map(like, like.shape, place == 0 and is_channels_last(input), like.dtype)
        if like is not None and wanted[place]
        else input.new_empty(0)
        for place, like in enumerate((input, offset, weight, mask))
    )


def check_pair(op: str, name: str, pair: Sequence[int], least: int) -> None:
    if len(pair) != 2 or any(value < least or exceeds(value, MAX_STEP) for value in pair):
        raise ValueError(
            f"{op}: {name} must be one or two integers in [{least}, 2^31), got {list(pair)}"
        )


def _result_shape(
    op: str,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    check_dtype(op, "input", input, FLOATS)
    check_shape(op, "input", input, ("N", "C", "H", "W"))
    _check_beside(op, "weight", weight, input, ("O", "C / groups", "KH", "KW"))
    check_pair(op, "stride", stride, 1)
    check_pair(op, "padding", padding, 0)
    check_pair(op, "dilation", dilation, 1)
    images, channels, height, width = input.shape
    outputs, group_inputs, *kernel = weight.shape
    if exceeds(height * width, MAX_PIXELS) or exceeds(height + width - 1, MAX_PIXELS):
        raise ValueError(
            f"{op}: input must have planes of under 2^31 - 1 pixels, got {height}x{width}"
        )

    def bad_weight() -> str:
        return (
            f"{op}: weight must have shape [O, C / groups, KH, KW], with at least one tap and one "
            f"group, and groups that divide O and C = {channels}, got {list(weight.shape)}"
        )

    for size in (channels, group_inputs, *kernel):
        require(size > 0, bad_weight)
    require(channels % group_inputs == 0, bad_weight)
    require(outputs % (channels // group_inputs) == 0, bad_weight)

    def too_small() -> str:
        return (
            f"{op}: input must be as large as the {kernel[0]}x{kernel[1]} kernel, with padding "
            f"{list(padding)} and dilation {list(dilation)}, got {height}x{width}"
        )

    plane = []
    for axis, size in enumerate((height, width)):
        room = size + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1
        require(room >= 0, too_small)
        plane.append(room // stride[axis] + 1)

    def bad_offset() -> str:
        return (
            f"{op}: offset must have {per_group} channels for each offset group, and groups that "
            f"divide C = {channels}, got shape {list(offset.shape)}"
        )

    per_group = 2 * kernel[0] * kernel[1]
    check_dtype(op, "offset", offset, FLOATS)
    check_device(op, "offset", offset, "input", input)
    # An equality guard would replace a symbolic size with the expression in `plane`, which slows
    # all later tracing.
    if offset.dim() == 4 and all(map(_is_within, offset.shape[2:], plane)):
        plane = list(offset.shape[2:])
    check_shape(op, "offset", offset, (images, "2 * offset groups * KH * KW", *plane))
    require(offset.shape[1] > 0, bad_offset)
    require(offset.shape[1] % per_group == 0, bad_offset)
    require(channels % (offset.shape[1] // per_group) == 0, bad_offset)
    if mask is not None:
        check_dtype(op, "mask", mask, FLOATS)
        check_device(op, "mask", mask, "input", input)
        check_shape(op, "mask", mask, (images, offset.shape[1] // 2, *plane))
    return [images, outputs, *plane]


def _is_within(size: int, wanted: int) -> bool:
    return known(size <= wanted) and known(size >= wanted)


def _check_beside(
    op: str, name: str, tensor: Tensor, input: Tensor, shape: Sequence[int | str]
) -> None:
    check_dtype(op, name, tensor, (input.dtype,))
    check_device(op, name, tensor, "input", input)
    check_shape(op, name, tensor, shape)
