"""deform_conv2d: a convolution whose taps are moved by offsets, and weighted by a mask."""

import functools
import math
from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from ascend_ops.library import Operator, cpu, fx_node, has_proxy, private
from ascend_ops.library.arguments import Integers, as_bool, as_int, as_ints, check_tensor
from ascend_ops.library.batching import sample_by_sample
from ascend_ops.library.precision import compute_dtype, widened
from ascend_ops.meta import deform_conv2d as rules
from ascend_ops.meta.checks import require
from ascend_ops.shared.deform_reference import (
    backward_reference,
    count_offset_groups,
    reference,
    regular_grid,
)
from ascend_ops.shared.ordered_sum import ORDERED_SUM
from ascend_ops.shared.roi_arguments import with_flat_planes

_OP = "deform_conv2d"
_SAMPLED = ("input", "offset", "weight", "mask")  # in the order of the backward's results


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """Convolves bilinear samples of a zero-padded feature map, as torchvision does.

    Positions and sums are float32, or float64 for a float64 input. An offset that is not finite
    gives NaN in the outputs that use it. All five tensors get gradients.

    Args:
        input (Tensor[N, C, H, W]): float16, bfloat16, float32 or float64, with any strides.
        offset (Tensor[N, 2 * offset groups * KH * KW, OH, OW]): how far each tap moves, as (y, x)
            in pixels. Any float dtype.
        weight (Tensor[O, C / groups, KH, KW]): in the dtype of ``input``, except under autocast.
        bias (Tensor[O]): in the dtype of ``input``, except under autocast.
        stride, padding, dilation: as for ``conv2d``, an integer or ``(height, width)``.
        mask (Tensor[N, offset groups * KH * KW, OH, OW]): each sample's factor. Any float dtype.

    Returns:
        Tensor[N, O, OH, OW]: in the dtype and memory format of ``input``.
    """
    if has_proxy(input, offset, weight, bias, stride, padding, dilation, mask):
        return fx_node(deform_conv2d, input, offset, weight, bias, stride, padding, dilation, mask)
    check_tensor(_OP, "input", input)
    check_tensor(_OP, "offset", offset)
    check_tensor(_OP, "weight", weight)
    if bias is not None:
        check_tensor(_OP, "bias", bias)
    if mask is not None:
        check_tensor(_OP, "mask", mask)
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        input, offset, weight = _static(input, 1), _static(offset, 1), _static(weight, 1, 2, 3)
    steps = _pair("stride", stride), _pair("padding", padding), _pair("dilation", dilation)
    return DEFORM_CONV2D.fast_call(input, offset, weight, bias, mask, *steps)


def _static(tensor: Tensor, *dims: int) -> Tensor:
    """Makes the sizes of `dims` constant, because ONNX needs them as attributes.

    The exporter keeps even a guarded size symbolic.
    """
    sizes = [int(size) if dim in dims else size for dim, size in enumerate(tensor.shape)]
    is_static = all(isinstance(tensor.shape[dim], int) for dim in dims if dim < tensor.dim())
    return tensor if is_static else tensor.flatten().view(sizes)


def _pair(name: str, value: Integers) -> list[int]:
    values = as_ints(_OP, name, value)
    return values * 2 if len(values) == 1 else values


class DeformConv2d(torch.nn.Module):
    """:func:`deform_conv2d` as a module, with the parameters of torchvision's ``DeformConv2d``."""

    def __init__(
        self,
        in_channels: SupportsIndex,
        out_channels: SupportsIndex,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Integers = 0,
        dilation: Integers = 1,
        groups: SupportsIndex = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()

        def checked(name: str, value: Integers, least: int) -> tuple[int, ...]:
            rules.check_pair(_OP, name, pair := _pair(name, value), least)
            return tuple(pair)

        self.in_channels = inputs = as_int(_OP, "in_channels", in_channels)
        self.out_channels = outputs = as_int(_OP, "out_channels", out_channels)
        self.groups = count = as_int(_OP, "groups", groups)
        self.kernel_size = checked("kernel_size", kernel_size, 1)
        self.stride = checked("stride", stride, 1)
        self.padding = checked("padding", padding, 0)
        self.dilation = checked("dilation", dilation, 1)
        require(
            min(inputs, outputs, count) > 0 and inputs % count == outputs % count == 0,
            lambda: (
                f"{_OP}: in_channels and out_channels must be positive multiples of groups, "
                f"got {inputs}, {outputs} and {count}"
            ),
        )
        self.weight = torch.nn.Parameter(torch.empty(outputs, inputs // count, *self.kernel_size))
        has_bias = as_bool(_OP, "bias", bias)
        self.bias = torch.nn.Parameter(torch.empty(outputs)) if has_bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initializes the parameters as `torch.nn.Conv2d` does."""
        bound = 1 / math.sqrt(self.weight.shape[1:].numel())
        for parameter in filter(torch.is_tensor, (self.weight, self.bias)):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}"
        )


_STEPS = "int[] stride, int[] padding, int[] dilation"
_REFUSES = {
    "torchair": "GE's DeformableConv2D builds the whole column matrix, and has other rules for NaN",
    "npu float64": "no chip has a float64 matrix product",
}
DEFORM_CONV2D = Operator(
    "ascend_ops::deform_conv2d(Tensor input, Tensor offset, Tensor weight, Tensor? bias,"
    f" Tensor? mask, {_STEPS}) -> Tensor",
    rules.deform_conv2d,
    reference,
    refuses=_REFUSES,
)
DEFORM_CONV2D_BACKWARD = Operator(
    "ascend_ops::deform_conv2d_backward(Tensor grad, Tensor input, Tensor offset, Tensor weight,"
    f" Tensor? mask, {_STEPS}, bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor)",
    rules.deform_conv2d_backward,
    backward_reference,
    refuses=_REFUSES,
)

# These divide the CPU's backward pass by sizes alone, so no sum depends on the thread count.
_SLAB_CHANNELS, _MOST_SLABS, _MOST_BATCHES = 32, 4, 16


@DEFORM_CONV2D.cpu_kernel
def _on_cpu(
    out: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    **steps: Sequence[int],
) -> None:
    bias = weight.new_zeros(weight.shape[:1]) if bias is None else bias
    packed = _packed(input, offset, mask, _by_tap(input, weight), bias)
    cpu.kernels.deform_conv2d(cpu.width, out, input, *packed, **steps)


@DEFORM_CONV2D_BACKWARD.cpu_kernel
def _backward_on_cpu(
    out: Sequence[Tensor],
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    wanted: Sequence[bool],
    **steps: Sequence[int],
) -> None:
    # The sizes below are read before the binding has checked them.
    rules.deform_conv2d_backward(grad, input, offset, weight, mask, wanted=wanted, **steps)
    grad_input, grad_offset, grad_weight, grad_mask = out
    dtype, by_tap = compute_dtype(input.dtype), _by_tap(input, weight)
    shared = input.shape[1] // count_offset_groups(offset, weight)
    slabs = min(max(shared // _SLAB_CHANNELS, 1), _MOST_SLABS)
    affordable = (input.numel() + grad.numel()) // max(4 * weight.numel(), 1)
    batches = max(min(affordable, len(input), _MOST_BATCHES), 1)

    offsets = input.new_empty(slabs, *offset.shape, dtype=dtype) if wanted[1] else None
    masks = input.new_empty(slabs, *grad_mask.shape, dtype=dtype) if wanted[3] else None
    weights = input.new_zeros(batches, *by_tap.shape, dtype=torch.float64) if wanted[2] else None
    cpu.kernels.deform_conv2d_backward(
        *(cpu.width, grad_input if wanted[0] else None, offsets, masks, weights, slabs, batches),
        *(with_flat_planes(grad), input, *_packed(input, offset, mask, by_tap.mT)),
        **steps,
    )
    if weights is not None:
        weights = weights.flatten(3, 4).permute(0, 3, 4, 1, 2)
    for total, parts in (grad_offset, offsets), (grad_mask, masks), (grad_weight, weights):
        if parts is not None:
            total.copy_(functools.reduce(Tensor.add_, parts.unbind()))


def _by_tap(input: Tensor, weight: Tensor) -> Tensor:
    """Returns the weight as [KH, KW, groups, outputs, inputs]."""
    groups = input.shape[1] // max(weight.shape[1], 1) or 1
    return weight.permute(2, 3, 0, 1).unflatten(2, (groups, len(weight) // groups))


def _packed(input: Tensor, *tensors: Tensor | None) -> list[Tensor | None]:
    dtype = compute_dtype(input.dtype)
    return [None if tensor is None else tensor.to(dtype).contiguous() for tensor in tensors]


def _backward(
    grad: Tensor,
    needs_grad: Sequence[bool | None],
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[Tensor | None, ...]:
    *wanted, bias_wanted = map(bool, needs_grad)
    grads = [None] * 4
    if any(wanted):
        steps = stride, padding, dilation
        found = DEFORM_CONV2D_BACKWARD.fast_call(grad, input, offset, weight, mask, *steps, wanted)
        grads = [each if needed else None for each, needed in zip(found, wanted, strict=True)]
    return *grads, bias_gradient(grad) if bias_wanted else None


def bias_gradient(grad: Tensor) -> Tensor:
    """Sums in a fixed order.

    On the CPU, the last bits of torch's sum depend on the thread count.
    """
    return ORDERED_SUM.op(grad, [0, 2, 3]).reshape(grad.shape[1])


def _change(
    moves: dict[str, Tensor], steps: dict[str, Sequence[int]], tensors: dict[str, Tensor]
) -> Tensor:
    """Returns the result's derivative along the tangents `moves`, as a sum of convolutions."""

    def convolve(**changed: Tensor) -> Tensor:
        return DEFORM_CONV2D.op(**{"bias": None, "mask": None, **tensors, **changed}, **steps)

    terms = [convolve(**{name: move}) for name, move in moves.items() if name != "offset"]
    if "offset" in moves:
        # Along an axis, a sample's slope is the difference between its two neighbouring pixels.
        offset = tensors["offset"]
        for axis, regular in enumerate(regular_grid(offset, tensors["weight"], **steps)):
            speed = moves["offset"][:, axis::2] * tensors.get("mask", 1)
            below = (regular + offset[:, axis::2].detach()).floor() - regular
            low, high = (
                convolve(offset=offset.slice_scatter(pixel, 1, axis, step=2), mask=speed)
                for pixel in (below, below + 1)
            )
            terms.append(high - low)
    return functools.reduce(torch.add, terms)


def _second_backward(
    grads: Sequence[Tensor | None], grad: Tensor, wanted: Sequence[bool], **rest: Any
) -> tuple[Tensor | None, ...]:
    """Returns `_change` and its gradients, since the backward is the transpose of `_change`."""
    dtype = compute_dtype(grad.dtype)
    steps = {name: rest[name] for name in ("stride", "padding", "dilation")}
    tensors = {name: rest[name].to(dtype) for name in _SAMPLED if rest[name] is not None}
    moves = {
        name: move.to(dtype)
        for name, move, is_result in zip(_SAMPLED, grads, wanted, strict=True)
        if is_result and move is not None
    }
    if not moves:
        return (None,) * 5
    with private.without_saved_tensor_hooks(), private.without_autocast():
        change, pull_back = torch.func.vjp(functools.partial(_change, moves, steps), tensors)[:2]
        (found,) = pull_back(grad.to(dtype))
    return change, *map(found.get, _SAMPLED)


DEFORM_CONV2D_BACKWARD.derivatives(["grad", *_SAMPLED], backward=_second_backward)
DEFORM_CONV2D.derivatives([*_SAMPLED, "bias"], backward=_backward)


@DEFORM_CONV2D.autocast
def _autocast(input: Tensor, weight: Tensor, bias: Tensor | None, **rest: Any) -> Tensor:
    """Widens the input and the parameters if their dtypes differ, so no argument is rounded.

    As in torchvision, the input may have a lower precision than the weights.
    """
    tensors = {"input": input, "weight": weight, "bias": bias}
    if any(tensor is not None and tensor.dtype != input.dtype for tensor in tensors.values()):
        tensors = {
            name: widened(tensor) if tensor is not None and tensor.is_floating_point() else tensor
            for name, tensor in tensors.items()
        }
    return DEFORM_CONV2D.op(**tensors, **rest).to(input.dtype)


@DEFORM_CONV2D.vmap
def _vmap(size: int, batched: set[str], **arguments: Any) -> Any:
    if batched & {"weight", "bias"}:
        return sample_by_sample(DEFORM_CONV2D, size, batched, arguments)
    for name in ("input", "offset", "mask"):
        if (value := arguments[name]) is not None:
            samples = value if name in batched else value.expand(size, *value.shape)
            images, arguments[name] = samples.shape[1], samples.flatten(0, 1)
    return DEFORM_CONV2D.fast_call(**arguments).unflatten(0, (size, images))


@DEFORM_CONV2D_BACKWARD.vmap
def _backward_vmap(size: int, batched: set[str], **arguments: Any) -> Any:
    return sample_by_sample(DEFORM_CONV2D_BACKWARD, size, batched, arguments)
