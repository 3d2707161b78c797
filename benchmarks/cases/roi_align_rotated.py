"""roi_align_rotated beside grid_sample, and beside roi_align of the same boxes, unturned.

OpenVINO has the operator, but takes twenty seconds for the headline case.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from interfaces import Usage
from measure import Case, Contender
from torch import Tensor
from torch.nn import functional

import ascend_ops
from ascend_ops.patches.mmcv import roi as mmcv
from ascend_ops.testing import Call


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
    boxes = _boxes_inside(count, shape, sides)
    image, centre, size = boxes[:, :1], boxes[:, 1:3], boxes[:, 3:5]
    upright = torch.cat([image, centre - size / 2, centre + size / 2], 1)

    ours = partial(ascend_ops.roi_align_rotated, input, boxes, bins, 1.0, ratio)
    unturned = partial(ascend_ops.roi_align, input, upright, bins, 1.0, ratio, True)
    grad = torch.randn_like(ours())

    def timed(pool: Contender) -> Contender:
        return (lambda: torch.autograd.grad(pool(), input, grad)) if backward else pool

    return Case(
        "roi_align_rotated" + " + backward" * backward,
        name,
        timed(ours),
        {"grid_sample": timed(partial(_in_plain_torch, input, boxes, bins, ratio))},
        {"upright": timed(unturned)},
        tolerance=1e-3,
    )


def _boxes_inside(count: int, shape: tuple[int, ...], sides: tuple[float, float]) -> Tensor:
    """No corner leaves the map, at whose edge a last bit would decide whether a sample counts."""
    size = torch.empty(count, 2).uniform_(*sides)
    reach = size.norm(dim=1, keepdim=True) / 2
    centre = reach + torch.rand(count, 2) * (torch.tensor(shape[:1:-1]) - 2 * reach)
    image = (torch.arange(count) * shape[0] // count)[:, None]
    return torch.cat([image, centre, size, torch.rand(count, 1) * 360 - 180], 1)


def _in_plain_torch(input: Tensor, boxes: Tensor, bins: int, ratio: int) -> Tensor:
    """One grid_sample for each image and count of samples."""
    counts = torch.full((len(boxes), 2), ratio) if ratio > 0 else (boxes[:, 3:5] / bins).ceil()
    kinds, kind_of = torch.cat([boxes[:, :1], counts], 1).long().unique(dim=0, return_inverse=True)
    images, parts = input.split(1), []
    for kind, (image, across, down) in enumerate(kinds.tolist()):
        _, cx, cy, w, h, degrees = boxes[kind_of == kind].T[..., None, None]
        u, v = ((torch.arange(bins * n) + 0.5) / (bins * n) - 0.5 for n in (across, down))
        u, v, angle = w * u, h * v[:, None], degrees.deg2rad()
        x, y = cx + u * angle.cos() + v * angle.sin(), cy - u * angle.sin() + v * angle.cos()
        grid = torch.stack([x / input.shape[3], y / input.shape[2]], -1).flatten(0, 1) * 2 - 1
        samples = functional.grid_sample(images[image], grid[None], "bilinear", "border", False)
        means = functional.avg_pool2d(samples[0], (down, across))
        parts.append(means.unflatten(1, (-1, bins)).transpose(0, 1))
    if ratio > 0:  # the boxes are then in the order of their kinds
        return torch.cat(parts)
    return torch.cat(parts)[kind_of.argsort(stable=True).argsort()]


def headline() -> Iterator[Case]:
    for backward in (False, True):
        yield replace(rotated_case("1000 boxes", backward=backward), targets={"upright": 0.5})


def tiny() -> Iterator[Case]:
    yield rotated_case("tiny", 1, shape=(1, 1, 6, 6), sides=(2, 3), bins=2)


def cliffs() -> Iterator[Case]:
    for backward in (False, True):
        case = partial(rotated_case, backward=backward)
        yield case("ten boxes", 10)
        yield case("adaptive", 300, ratio=0)
        yield case("huge boxes, adaptive", 20, sides=(60, 90), ratio=0)
        yield case("100 masks", 100, bins=14)
        yield case("16 samples a bin", 200, ratio=4)
        yield case("channels_last", 300, channels_last=True)
        yield case("four images", 512, shape=(4, 256, 64, 64))
        yield case("three channels", 100, shape=(1, 3, 800, 800), sides=(32, 256), bins=32)


def growth(factor: int) -> Iterator[Case]:
    yield rotated_case("images and boxes", 1000 * factor, shape=(factor, 256, 128, 128))


def usages() -> Iterator[Usage]:
    def theirs(input: Tensor, boxes: Tensor, bins: int, _: float, ratio: int) -> Tensor:
        return _in_plain_torch(input, boxes, bins, ratio)

    for name, count, shape in ("small", 10, (1, 20, 30, 36)), ("large", 300, (2, 96, 72, 100)):
        input, boxes = torch.randn(shape), _boxes_inside(count, shape, (3, 18))
        in_radians = torch.cat([boxes[:, :5], boxes[:, 5:].deg2rad()], 1)
        yield Usage(
            "roi_align_rotated",
            Call(name, input, boxes, 6, 1.0, 2),
            "grid_sample",
            theirs,
            can_be_traced=False,
            module=partial(ascend_ops.RoIAlignRotated(6, 1.0, 2), input, boxes),
            mmcv=partial(mmcv.roi_align_rotated, input, in_radians, 6, 1.0, 2),
        )
