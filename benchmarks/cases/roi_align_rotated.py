"""roi_align_rotated beside OpenVINO's and grid_sample, and beside roi_align of the same boxes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from measure import Case, Contender
from openvino import opset15
from openvino_peer import openvino_graph
from torch import Tensor
from torch.nn import functional

import ascend_ops


def rotated_case(
    name: str,
    count: int = 1000,
    *,
    shape: tuple[int, int, int, int] = (1, 256, 128, 128),
    sides: tuple[float, float] = (4, 28),
    bins: int = 7,
    ratio: int = 2,
    channels_last: bool = False,
    backward: bool = False,
) -> Case:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    input = torch.randn(shape).contiguous(memory_format=layout).requires_grad_(backward)
    # No corner leaves the map, at whose edge a last bit would decide whether a sample counts.
    size = torch.empty(count, 2).uniform_(*sides)
    reach = size.norm(dim=1, keepdim=True) / 2
    centre = reach + torch.rand(count, 2) * (torch.tensor(shape[:1:-1]) - 2 * reach)
    image = (torch.arange(count) * shape[0] // count)[:, None]
    boxes = torch.cat([image, centre, size, torch.rand(count, 1) * 360 - 180], 1)
    upright = torch.cat([image, centre - size / 2, centre + size / 2], 1)

    ours = partial(ascend_ops.roi_align_rotated, input, boxes, bins, 1.0, ratio)
    unturned = partial(ascend_ops.roi_align, input, upright, bins, 1.0, ratio, True)
    if not backward:
        peers = {"openvino": _openvino(input, boxes, bins, ratio)}
        return Case("roi_align_rotated", name, ours, peers, {"upright": unturned}, tolerance=1e-3)
    grad = torch.randn_like(ours())

    def with_backward(pool: Contender) -> Contender:
        return lambda: torch.autograd.grad(pool(), input, grad)

    return Case(
        "roi_align_rotated + backward",
        name,
        with_backward(ours),
        {"grid_sample": with_backward(partial(_grid_sample, input, boxes, bins, ratio))},
        {"upright": with_backward(unturned)},
        tolerance=1e-3,
    )


def _openvino(input: Tensor, boxes: Tensor, bins: int, ratio: int) -> Contender:
    def node(*inputs: Any) -> Any:
        return opset15.roi_align_rotated(*inputs, bins, bins, ratio, 1.0, False)

    rois = torch.cat([boxes[:, 1:5], boxes[:, 5:].deg2rad()], 1)
    return openvino_graph(node, [input, rois, boxes[:, 0].int()])


def _grid_sample(input: Tensor, boxes: Tensor, bins: int, ratio: int) -> Tensor:
    """For as many boxes in each image, in order, and a fixed number of samples."""
    images, channels, height, width = input.shape
    _, cx, cy, w, h, degrees = boxes.T[..., None, None]
    steps = (torch.arange(bins * ratio) + 0.5) / (bins * ratio) - 0.5
    u, v, angle = w * steps, h * steps[:, None], degrees.deg2rad()
    x, y = cx + u * angle.cos() + v * angle.sin(), cy - u * angle.sin() + v * angle.cos()
    grid = torch.stack([x / width, y / height], -1).view(images, -1, len(steps), 2) * 2 - 1
    samples = functional.grid_sample(input, grid, padding_mode="border", align_corners=False)
    means = functional.avg_pool2d(samples, ratio).view(images, channels, -1, bins, bins)
    return means.transpose(1, 2).flatten(0, 1)


def headline() -> Iterator[Case]:
    for backward in (False, True):
        yield replace(rotated_case("1000 boxes", backward=backward), targets={"upright": 0.5})


def tiny() -> Iterator[Case]:
    yield rotated_case("tiny", 1, shape=(1, 1, 6, 6), sides=(2, 3), bins=2)


def cliffs() -> Iterator[Case]:
    yield rotated_case("adaptive", ratio=0)
    yield rotated_case("huge boxes, adaptive", 50, sides=(60, 90), ratio=0)
    for backward in (False, True):
        case = partial(rotated_case, backward=backward)
        yield case("ten boxes", 10)
        yield case("100 masks", 100, bins=14)
        yield case("16 samples a bin", 200, ratio=4)
        yield case("channels_last", 300, channels_last=True)
        yield case("four images", 512, shape=(4, 256, 64, 64))
        yield case("three channels", 100, shape=(1, 3, 800, 800), sides=(32, 256), bins=32)


def growth(factor: int) -> Iterator[Case]:
    yield rotated_case("images and boxes", 1000 * factor, shape=(factor, 256, 128, 128))
