"""The cases of deform_conv2d."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
import torchvision
from inputs import OTHER_DTYPES
from interfaces import Usage
from measure import Case, Contender
from openvino import opset13
from openvino_peer import openvino_graph
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call

_HEADLINE = (1, 128, 76, 100), 128


def _case(
    name: str,
    size: tuple[int, ...],
    outputs: int,
    *,
    kernel: int = 3,
    stride: int = 1,
    groups: int = 1,
    offset_groups: int = 1,
    dtype: torch.dtype = torch.float32,
    layout: torch.memory_format = torch.contiguous_format,
    backward: bool = False,
) -> Case:
    torch.manual_seed(0)
    taps, plane = offset_groups * kernel**2, [(side - 1) // stride + 1 for side in size[2:]]
    weight = torch.randn(outputs, size[1] // groups, kernel, kernel)
    input, offset, weight, mask = tensors = [
        tensor.to(dtype, memory_format=layout).requires_grad_(backward)
        for tensor in (
            torch.randn(size),
            2 * torch.randn(size[0], 2 * taps, *plane),
            weight / weight[0].numel() ** 0.5,
            torch.rand(size[0], taps, *plane),
        )
    ]
    steps = {"stride": stride, "padding": kernel // 2}
    ours = partial(ascend_ops.deform_conv2d, input, offset, weight, mask=mask, **steps)

    def theirs() -> Tensor:
        """In 16 bits torchvision would round the positions, so its users widen."""
        *wide, factors = (t.to(torch.promote_types(dtype, torch.float32)) for t in tensors)
        return torchvision.ops.deform_conv2d(*wide, mask=factors, **steps).to(dtype)

    if backward:
        grad = torch.randn_like(ours()) / 8
        return Case(
            "deform_conv2d + backward",
            name,
            lambda: torch.autograd.grad(ours(), tensors, grad),
            {"torchvision": lambda: torch.autograd.grad(theirs(), tensors, grad)},
            tolerance=1e-3,
        )
    peers: dict[str, Contender] = {"torchvision": theirs}
    if dtype == torch.float32 and input.is_contiguous():
        pads = [kernel // 2] * 2
        peers["openvino"] = openvino_graph(
            lambda input, offset, mask: opset13.deformable_convolution(
                *(input, offset, weight.numpy(), [stride] * 2, pads, pads, [1, 1], mask),
                group=groups,
                deformable_group=offset_groups,
                bilinear_interpolation_pad=True,
            ),
            [input, offset, mask],
        )
    plain = (t.contiguous(memory_format=torch.channels_last) for t in (input, weight))
    limit: Contender = partial(F.conv2d, *plain, groups=groups, **steps)
    return Case("deform_conv2d", name, ours, peers, {"conv2d": limit}, tolerance=1e-3)


def headline() -> Iterator[Case]:
    for backward, target in ((False, 1.4), (True, 10)):
        case = _case("128 channels", *_HEADLINE, backward=backward)
        yield replace(case, targets={"peer": target})


def tiny() -> Iterator[Case]:
    yield _case("tiny", (1, 1, 4, 4), 1)


def cliffs() -> Iterator[Case]:
    for backward in (False, True):
        case = partial(_case, backward=backward)
        yield case("512 channels, small map", (1, 512, 19, 25), 512)
        yield case("three channels", (1, 3, 160, 160), 32)
        yield case("depthwise", (1, 128, 38, 50), 128, groups=128)
        yield case("32 groups, stride 2", (1, 256, 50, 68), 256, groups=32, stride=2)
        yield case("8 offset groups", (1, 64, 64, 64), 64, offset_groups=8)
        yield case("many small images", (64, 32, 7, 7), 32)
        yield case("1x1", (2, 96, 37, 41), 50, kernel=1)
        yield case("channels_last", (2, 64, 38, 50), 64, layout=torch.channels_last)
        for name, dtype in OTHER_DTYPES.items():
            yield case(name, (1, 64, 38, 50), 64, dtype=dtype)


def growth(factor: int) -> Iterator[Case]:
    for backward in (False, True):
        yield _case("images", (2 * factor, 128, 76, 100), 128, backward=backward)


def usages() -> Iterator[Usage]:
    for name, (images, channels, *plane) in ("small", (1, 12, 14, 18)), ("large", (2, 80, 44, 60)):
        input, offset = torch.randn(images, channels, *plane), torch.randn(images, 18, *plane)
        call = Call(name, input, offset, torch.randn(channels, channels, 3, 3) / 16, padding=1)
        yield Usage("deform_conv2d", call, "torchvision", torchvision.ops.deform_conv2d)
