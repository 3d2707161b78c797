"""multi_scale_roi_align beside torchvision's MultiScaleRoIAlign, and beside one roi_align."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchvision
from inputs import ROI, random_boxes
from interfaces import Usage
from measure import Case, Contender
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call

IMAGE, STRIDES = (800, 1344), (4, 8, 16, 32)


def pyramid_case(
    name: str,
    count: int = 1000,
    *,
    images: int = 1,
    sides: tuple[float, float] = (32, 512),
    bins: int = 7,
    ratio: int = 2,
    channels_last: bool = False,
    backward: bool = False,
) -> Case:
    """`count` boxes in each image."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    features = [
        torch.randn(images, 256, IMAGE[0] // stride, IMAGE[1] // stride)
        .contiguous(memory_format=layout)
        .requires_grad_(backward)
        for stride in STRIDES
    ]
    boxes = [random_boxes(count, *IMAGE, sides) for _ in range(images)]
    # These cover as many pixels of the finest feature map as the others do of their own.
    finest = [random_boxes(count, *IMAGE, ROI["fpn"][-1]) for _ in range(images)]
    scales, names = [1 / stride for stride in STRIDES], list(map(str, STRIDES))
    theirs = torchvision.ops.MultiScaleRoIAlign(names, bins, ratio)
    ours = partial(ascend_ops.multi_scale_roi_align, features, boxes, bins, scales, ratio)
    grad = torch.randn_like(ours())

    def timed(pool: Callable[[], Tensor], inputs: Sequence[Tensor] = features) -> Contender:
        return (lambda: torch.autograd.grad(pool(), inputs, grad)) if backward else pool

    peer = partial(theirs, dict(zip(names, features, strict=True)), boxes, [IMAGE] * images)
    one_map = partial(ascend_ops.roi_align, features[0], finest, bins, scales[0], ratio)
    return Case(
        "multi_scale_roi_align" + " + backward" * backward,
        name,
        timed(ours),
        {"torchvision": timed(peer)},
        {"one roi_align": timed(one_map, features[:1])},
        tolerance=1e-3,
    )


def headline() -> Iterator[Case]:
    yield replace(pyramid_case("1000 boxes"), targets={"peer": 20, "one roi_align": 1 / 1.2})
    yield replace(pyramid_case("1000 boxes", backward=True), targets={"peer": 8})


def cliffs() -> Iterator[Case]:
    for backward in (False, True):
        case = partial(pyramid_case, backward=backward)
        yield case("ten boxes", 10)
        yield case("100 masks", 100, bins=14)
        yield case("adaptive", 300, ratio=0)
        yield case("huge boxes, adaptive", 100, sides=(700, 1344), ratio=0)
        yield case("channels_last", 300, channels_last=True)
        yield case("two images", 512, images=2)


def growth(factor: int) -> Iterator[Case]:
    yield pyramid_case("images and boxes", 300, images=factor)


def usages() -> Iterator[Usage]:
    names, strides = ["0", "1", "2"], (8, 16, 32)
    scales, theirs = [1 / n for n in strides], torchvision.ops.MultiScaleRoIAlign(names, 6, 2)
    sizes = ("small", (160, 224), 1, 24, 9), ("large", (608, 992), 2, 160, 250)
    for name, image, images, channels, count in sizes:
        features = [torch.randn(images, channels, image[0] // n, image[1] // n) for n in strides]
        boxes = [random_boxes(count, *image, (24, 600)) for _ in range(images)]

        def pool(maps: list[Tensor], boxes: list[Tensor], *_: Any, image: Any = image) -> Tensor:
            return theirs(dict(zip(names, maps, strict=True)), boxes, [image] * len(boxes))

        call = Call(name, features, boxes, 6, scales, 2)
        module = partial(ascend_ops.MultiScaleRoIAlign(6, scales, 2), features, boxes)
        yield Usage(
            "multi_scale_roi_align", call, "torchvision", pool, can_be_traced=False, module=module
        )
