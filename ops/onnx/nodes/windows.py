"""Convolution and pooling. torch pads both ends equally, so uneven padding is a separate step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

import ascend_ops
from ascend_ops.onnx.nodes.precision import widen
from ascend_ops.onnx.signature import Constraint, Converter, Flag

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
PerAxis = Annotated[
    Sequence[int],
    Constraint("1 to 3 positive integers", lambda ns: 1 <= len(ns) <= 3 and min(ns) > 0),
]
Pads = Annotated[Sequence[int], Constraint("0 or more", lambda pads: min(pads, default=0) >= 0)]


@dataclass(frozen=True)
class _Axis:
    """How a window slides along one axis."""

    length: Any
    kernel: int
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def count(self, ceil_mode: int) -> Any:
        """Returns the number of windows."""
        last_offset = self.length + self.before + self.after - self.span
        if not ceil_mode:
            return last_offset // self.stride + 1
        # A window may hang over the end, but may not start in the padding there.
        last_start = self.length + self.before - 1
        return torch.sym_min(last_offset + self.stride - 1, last_start) // self.stride + 1

    def end_padding(self, ceil_mode: int) -> Any:
        """Returns how far the last window extends past the data."""
        return (self.count(ceil_mode) - 1) * self.stride + self.span - self.length - self.before

    def is_even(self) -> bool:
        return statically_known_true(self.before == self.after)

    def suits_torch_pooling(self) -> bool:
        return self.is_even() and statically_known_true(self.before <= self.kernel // 2)


def _axes(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    auto_pad: str,
) -> list[_Axis]:
    rank = len(kernel)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    if not x.dim() - 2 == len(strides) == len(dilations) == rank or len(pads) not in (0, 2 * rank):
        raise ValueError(
            f"onnx: kernel {list(kernel)}, strides {list(strides)}, dilations {list(dilations)} "
            f"and pads {list(pads)} do not fit an input of shape {list(x.shape)}"
        )
    axes = []
    for axis, length in enumerate(x.shape[2:]):
        size, stride, dilation = kernel[axis], strides[axis], dilations[axis]
        before, after = (pads[axis], pads[rank + axis]) if pads and auto_pad != "VALID" else (0, 0)
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            total = torch.sym_max((size - 1) * dilation - (length - 1) % stride, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        axes.append(_Axis(length, size, stride, dilation, before, after))
    return axes


def _pad(x: Tensor, ends: list[tuple[Any, Any]], value: float) -> Tensor:
    return F.pad(x, [n for pair in reversed(ends) for n in pair], value=value)


def _kernel(node: str, weight: Tensor, kernel_shape: Sequence[int]) -> tuple[int, ...]:
    kernel = tuple(weight.shape[2:])
    if kernel_shape and tuple(kernel_shape) != kernel:
        raise ValueError(
            f"{node}: kernel_shape must match the weight's {list(kernel)}, got {list(kernel_shape)}"
        )
    return kernel


def _evenly_padded(x: Tensor, axes: list[_Axis]) -> tuple[Tensor, list[Any]]:
    padding = [axis.before for axis in axes]
    if not all(axis.is_even() for axis in axes):
        x, padding = _pad(x, [(axis.before, axis.after) for axis in axes], 0), [0] * len(axes)
    return x, padding


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: PerAxis = (),
    strides: PerAxis = (),
    dilations: PerAxis = (),
    pads: Pads = (),
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Tensor:
    axes = _axes(x, _kernel("Conv", weight, kernel_shape), strides, dilations, pads, auto_pad)
    x, padding = _evenly_padded(x, axes)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[len(axes) - 1]
    return convolve(x, weight, bias, strides or 1, padding, dilations or 1, group)


def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    kernel_shape: PerAxis = (),
    strides: PerAxis = (),
    dilations: PerAxis = (),
    pads: Pads = (),
    group: int = 1,
    offset_group: int = 1,
) -> Tensor:
    kernel = _kernel("DeformConv", weight, kernel_shape)
    x, padding = _evenly_padded(x, _axes(x, kernel, strides, dilations, pads, "NOTSET"))
    channels = [group * weight.shape[1], 2 * offset_group * math.prod(kernel)]
    if len(kernel) != 2 or offset.dim() != 4 or [x.shape[1], offset.shape[1]] != channels:
        raise ValueError(
            f"DeformConv: X and offset must be 2-D, with {channels} channels, for group {group} "
            f"and offset_group {offset_group}, got {list(x.shape)} and {list(offset.shape)}"
        )
    steps = list(strides) or 1, padding, list(dilations) or 1
    return ascend_ops.deform_conv2d(x, offset, weight, bias, *steps, mask)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: PerAxis = (),
    strides: PerAxis = (),
    dilations: PerAxis = (),
    pads: Pads = (),
    output_padding: Pads = (),
    output_shape: Pads = (),
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Tensor:
    kernel = _kernel("ConvTranspose", weight, kernel_shape)
    axes = _axes(x, kernel, strides, dilations, pads, "VALID" if auto_pad == "VALID" else "NOTSET")
    crops = []  # from each end of the full result; a negative crop extends it
    for i, axis in enumerate(axes):
        extra = output_padding[i] if output_padding else 0
        before, after = axis.before, axis.after
        if output_shape or auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            total = extra + axis.span - axis.stride
            if output_shape:
                total += axis.length * axis.stride - output_shape[i - len(axes)]
            before = torch.sym_max(total if auto_pad == "SAME_UPPER" else total + 1, 0) // 2
            after = total - before
        crops.append((before, after - extra))

    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[len(axes) - 1]
    if all(statically_known_true(before == after) for before, after in crops):
        padding = [before for before, _ in crops]
        return convolve(x, weight, bias, strides or 1, padding, 0, group, dilations or 1)
    full = convolve(x, weight, None, strides or 1, 0, 0, group, dilations or 1)
    result = _pad(full, [(-before, -after) for before, after in crops], 0)
    return result if bias is None else result + bias.to(result.dtype).view(-1, *[1] * len(axes))


def max_pool(
    x: Tensor,
    *,
    kernel_shape: PerAxis,
    strides: PerAxis = (),
    dilations: PerAxis = (),
    pads: Pads = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    storage_order: Flag = 0,
    output_count: int,
) -> Tensor | tuple[Tensor, Tensor]:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    source = x if x.is_floating_point() else x.float()  # exact: the integers have 8 bits
    padding = [axis.before for axis in axes]
    if output_count > 1 or not all(axis.suits_torch_pooling() for axis in axes):
        source = _pad(source, [(a.before, a.end_padding(ceil_mode)) for a in axes], -math.inf)
        padding, ceil_mode = [0] * len(axes), 0
    pool: Any = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(axes) - 1]
    window = (kernel_shape, [a.stride for a in axes], padding, [a.dilation for a in axes])
    if output_count == 1:
        result = pool(source, *window, ceil_mode=bool(ceil_mode))
        return result if x.is_floating_point() else result.to(x.dtype)

    # torch's indices are into one padded plane, and ONNX's are into the whole unpadded tensor.
    values, found = pool(source, *window, return_indices=True)
    coordinates = [
        (found // math.prod(source.shape[3 + i :]) % source.shape[2 + i] - axis.before).clamp(min=0)
        for i, axis in enumerate(axes)
    ]
    planes = torch.arange(x.shape[0] * x.shape[1], device=x.device)
    indices = planes.reshape(*x.shape[:2], *[1] * len(axes))
    for i in reversed(range(len(axes))) if storage_order else range(len(axes)):
        indices = indices * axes[i].length + coordinates[i]
    return values.to(x.dtype), indices


def average_pool(
    x: Tensor,
    *,
    kernel_shape: PerAxis,
    strides: PerAxis = (),
    dilations: PerAxis = (),
    pads: Pads = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
) -> Tensor:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    if len(axes) == 2 and all(a.suits_torch_pooling() and a.dilation == 1 for a in axes):
        window = (list(kernel_shape), [a.stride for a in axes], [a.before for a in axes])
        return F.avg_pool2d(x, *window, bool(ceil_mode), bool(count_include_pad))

    # Does the part of a ceil_mode window that hangs past the pads count? ONNX does not say. Its
    # tests count it for dilated windows; for others we follow torch and ONNX Runtime, which do not.
    overhang = count_include_pad if any(a.dilation > 1 for a in axes) else 0
    counted = torch.ones(x.shape[2:], device=x.device)
    counted = _pad(counted, [(a.before, a.after) for a in axes], count_include_pad)
    counted = _pad(counted, [(0, a.end_padding(ceil_mode) - a.after) for a in axes], overhang)
    wide = widen(x)
    padded = _pad(wide, [(a.before, a.end_padding(ceil_mode)) for a in axes], 0)
    counts = _window_sums(counted, axes, ceil_mode).clamp(min=1)
    return (_window_sums(padded, axes, ceil_mode) / counts).to(x.dtype)


def _window_sums(x: Tensor, axes: list[_Axis], ceil_mode: int) -> Tensor:
    for dim, axis in enumerate(axes, start=x.dim() - len(axes)):
        starts = torch.arange(axis.count(ceil_mode), device=x.device) * axis.stride
        taps = [x.index_select(dim, starts + i * axis.dilation) for i in range(axis.kernel)]
        x = sum(taps[1:], taps[0])
    return x


CONVERTERS: dict[str, Converter] = {
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "DeformConv": deform_conv,
    "MaxPool": max_pool,
}
