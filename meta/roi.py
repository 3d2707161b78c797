"""The shape rules of RoI pooling on one feature map, and of its gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS, REALS, check_dtype, check_shape, exceeds, known, require

UPRIGHT, ROTATED = 5, 6  # the number of columns of `boxes`, including the image index
MAX_BINS = 4096
MAX_PIXELS = 2**31 - 1
MAX_SAMPLING_RATIO = 256
_FLOAT32_MAX = torch.finfo(torch.float32).max


def is_channels_last(input: Tensor) -> bool:
    """Returns whether channels are the densest dimension, as in channels_last or a slice of it."""
    _, channel, row, column = input.stride()
    return (known(channel < row) or known(channel < column)) and known(channel > 0)


def is_rotated(boxes: Tensor) -> bool:
    return boxes.dim() == 2 and bool(boxes.shape[1] == ROTATED)


def roi_pool(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: Sequence[float]
) -> Tensor:
    """Returns [K, C, PH, PW], in the dtype and memory format of the input."""
    return _empty_output("roi_pool", input, boxes, output_size, spatial_scale)


def roi_pool_with_argmax(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Returns roi_pool's result, and the int32 pixel of each maximum: `y * W + x`, or -1."""
    out = roi_pool(input, boxes, output_size, spatial_scale)
    # Only the backward reads argmax, and on the NPU both passes work in channels_last.
    channels_last = is_channels_last(input) or input.device.type == "npu"
    return out, empty_map(input, out.shape, channels_last, torch.int32)


def roi_pool_backward(
    grad: Tensor,
    boxes: Tensor,
    argmax: Tensor,
    input_size: Sequence[int],
    channels_last: bool,
    spatial_scale: Sequence[float] | None,
) -> Tensor:
    op = "roi_pool_backward"
    if spatial_scale is not None:
        check_scale(op, spatial_scale)
    grad_input = empty_grad_input(op, grad, boxes, input_size, channels_last)
    check_dtype(op, "argmax", argmax, (torch.int32,))
    check_shape(op, "argmax", argmax, grad.shape)
    return grad_input


def roi_align(
    input: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Returns [K, C, PH, PW], in the dtype and memory format of the input."""
    check_sampling_ratio("roi_align", sampling_ratio)
    return _empty_output("roi_align", input, boxes, output_size, spatial_scale)


def roi_align_backward(
    grad: Tensor,
    boxes: Tensor,
    input_size: Sequence[int],
    channels_last: bool,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    op = "roi_align_backward"
    check_sampling_ratio(op, sampling_ratio)
    check_scale(op, spatial_scale)
    return empty_grad_input(op, grad, boxes, input_size, channels_last)


def roi_align_rotated(
    input: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Returns [K, C, PH, PW], in the dtype and memory format of the input."""
    op = "roi_align_rotated"
    check_sampling_ratio(op, sampling_ratio)
    return _empty_output(op, input, boxes, output_size, spatial_scale, ROTATED)


def roi_align_rotated_backward(
    grad: Tensor,
    boxes: Tensor,
    input_size: Sequence[int],
    channels_last: bool,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    op = "roi_align_rotated_backward"
    check_sampling_ratio(op, sampling_ratio)
    check_scale(op, spatial_scale, ROTATED)
    return empty_grad_input(op, grad, boxes, input_size, channels_last, ROTATED)


def _empty_output(
    op: str,
    input: Tensor,
    boxes: Tensor,
    bins: Sequence[int],
    scale: Sequence[float],
    columns: int = UPRIGHT,
) -> Tensor:
    check_dtype(op, "input", input, FLOATS)
    check_shape(op, "input", input, ("N", "C", "H", "W"))
    check_grid(op, input, boxes, bins, columns)
    check_plane(op, "input", input.shape)
    check_scale(op, scale, columns)
    return empty_bins(input, boxes, bins)


def empty_bins(input: Tensor, boxes: Tensor, bins: Sequence[int]) -> Tensor:
    shape = boxes.shape[0], input.shape[1], *bins
    return empty_map(input, shape, is_channels_last(input), input.dtype)


def empty_grad_input(
    op: str,
    grad: Tensor,
    boxes: Tensor,
    input_size: Sequence[int],
    channels_last: bool,
    columns: int = UPRIGHT,
) -> Tensor:
    if len(input_size) != 4 or any(known(size < 0) for size in input_size):
        raise ValueError(f"{op}: input_size must be [N, C, H, W], got {list(input_size)}")
    check_dtype(op, "grad", grad, FLOATS)
    check_shape(op, "grad", grad, ("K", input_size[1], "PH", "PW"))
    check_grid(op, grad, boxes, grad.shape[2:], columns)
    check_plane(op, "input", input_size)
    check_shape(op, "boxes", boxes, (grad.shape[0], columns))
    return empty_map(grad, input_size, channels_last, grad.dtype)


def check_grid(op: str, values: Tensor, boxes: Tensor, bins: Sequence[int], columns: int) -> None:
    check_dtype(op, "boxes", boxes, REALS)
    check_shape(op, "boxes", boxes, ("K", columns))
    check_on_host_or_with(op, "boxes", boxes, values)

    def bad_bins() -> str:
        return f"{op}: output_size must be one or two integers in [1, {MAX_BINS}], got {list(bins)}"

    require(len(bins) == 2, bad_bins)
    for count in bins:
        require(not exceeds(count, MAX_BINS) and count >= 1, bad_bins)


def check_on_host_or_with(op: str, name: str, tensor: Tensor, values: Tensor) -> None:
    if not tensor.is_cpu and tensor.device != values.device:
        raise ValueError(
            f"{op}: {name} must be on the CPU or on the device of input, {values.device}, "
            f"got {tensor.device}"
        )


def check_plane(op: str, name: str, size: Sequence[int]) -> None:
    _, _, height, width = size
    if exceeds(height * width, MAX_PIXELS) or exceeds(height + width - 1, MAX_PIXELS):
        raise ValueError(
            f"{op}: {name} must have planes of under 2^31 pixels, got {height}x{width}"
        )


def check_scale(
    op: str, scale: Sequence[float], columns: int = UPRIGHT, name: str = "spatial_scale"
) -> None:
    if len(scale) != 2 or not (0 < scale[0] <= _FLOAT32_MAX and 0 < scale[1] <= _FLOAT32_MAX):
        raise ValueError(
            f"{op}: {name} must be one or two positive numbers, finite in float32, "
            f"got {list(scale)}"
        )
    if columns == ROTATED and scale[0] != scale[1]:  # the box would not stay a rectangle
        raise ValueError(f"{op}: {name} must be one number for rotated boxes, got {list(scale)}")


def check_sampling_ratio(op: str, ratio: int) -> None:
    if ratio > MAX_SAMPLING_RATIO:
        raise ValueError(f"{op}: sampling_ratio must be at most {MAX_SAMPLING_RATIO}, got {ratio}")


def empty_map(
    like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype
) -> Tensor:
    if not channels_last:
        return like.new_empty(shape, dtype=dtype)
    # The strides are explicit, because torch_npu refuses the memory_format argument.
    _, channels, height, width = (torch.sym_max(size, 1) for size in shape)
    strides = (height * width * channels, 1, width * channels, channels)
    return like.new_empty_strided(shape, strides, dtype=dtype)
