"""The cases that both poolings share."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchvision
from inputs import OTHER_DTYPES, ROI, roi_inputs
from interfaces import Usage
from measure import Case, Contender
from onnx_peer import onnx_node
from openvino import opset13
from openvino_peer import openvino_graph
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call


def roi_case(
    operator: str,
    name: str,
    input: Tensor,
    boxes: Tensor,
    scale: float,
    *,
    bins: int = 7,
    ratio: int = 2,
    backward: bool = False,
) -> Case:
    options = {"sampling_ratio": ratio} if operator == "roi_align" else {}
    ours = partial(getattr(ascend_ops, operator), output_size=bins, spatial_scale=scale, **options)
    theirs = partial(
        getattr(torchvision.ops, operator), output_size=bins, spatial_scale=scale, **options
    )
    # torchvision wants boxes in the map's dtype, which 16 bits would round, so its users widen.
    wide = torch.promote_types(input.dtype, torch.float32)
    wide_boxes = boxes.to(wide)

    def peer(input: Tensor) -> Tensor:
        return (
            theirs(input, wide_boxes)
            if input.dtype == wide
            else theirs(input.to(wide), boxes).to(input.dtype)
        )

    tolerance = 0.0 if operator == "roi_pool" and not backward else 1e-3
    if backward:
        leaf, grad = input.detach().requires_grad_(), torch.randn_like(ours(input, boxes))
        return Case(
            f"{operator} + backward",
            name,
            lambda: torch.autograd.grad(ours(leaf, boxes), leaf, grad),
            {"torchvision": lambda: torch.autograd.grad(peer(leaf), leaf, grad)},
            tolerance=tolerance,
        )
    peers: dict[str, Contender] = {"torchvision": partial(peer, input)}
    if input.dtype == torch.float32 and input.is_contiguous():
        peers["onnxruntime"] = _onnx_roi(operator, input, boxes, scale, bins, ratio)
        peers["openvino"] = _openvino_roi(operator, input, boxes, scale, bins, ratio)
    # A few of OpenVINO's maxima differ from those on which the other libraries agree.
    may_differ = {"openvino": 0.02} if operator == "roi_pool" else {}
    call = partial(ours, input, boxes)
    return Case(operator, name, call, peers, tolerance=tolerance, may_differ=may_differ)


def _onnx_roi(
    operator: str, input: Tensor, boxes: Tensor, scale: float, bins: int, ratio: int
) -> Contender:
    if operator == "roi_pool":
        return onnx_node("MaxRoiPool", [input, boxes], pooled_shape=[bins] * 2, spatial_scale=scale)
    return onnx_node(
        "RoiAlign",
        [input, boxes[:, 1:], boxes[:, 0].long()],
        output_height=bins,
        output_width=bins,
        spatial_scale=scale,
        sampling_ratio=max(ratio, 0),
        coordinate_transformation_mode="output_half_pixel",
    )


def _openvino_roi(
    operator: str, input: Tensor, boxes: Tensor, scale: float, bins: int, ratio: int
) -> Contender:
    def pool(input: Any, boxes: Any) -> Any:
        return opset13.roi_pooling(input, boxes, [bins] * 2, scale)

    def align(input: Any, corners: Any, images: Any) -> Any:
        return opset13.roi_align(input, corners, images, bins, bins, max(ratio, 0), scale, "avg")

    if operator == "roi_pool":
        return openvino_graph(pool, [input, boxes])
    return openvino_graph(align, [input, boxes[:, 1:], boxes[:, 0].int()])


def headline(operator: str, forward_targets: dict[str, float]) -> Iterator[Case]:
    for backward in (False, True):
        for name, sizes in ROI.items():
            case = roi_case(operator, name, *roi_inputs(*sizes), backward=backward)
            yield replace(case, targets={"peer": 8 if backward else forward_targets[name]})


def tiny(operator: str) -> Iterator[Case]:
    yield roi_case(operator, "tiny", *roi_inputs((1, 1, 4, 4), 1, 1, (2, 3)), bins=2)


def cliffs(operator: str) -> Iterator[Case]:
    shapes = {
        "one small box, large map": ((1, 256, 200, 336), 4, 1, (32, 64)),
        "one large box, large map": ((1, 256, 200, 336), 4, 1, (700, 800)),
        "ten boxes, large map": ((1, 256, 200, 336), 4, 10, (32, 400)),
        "three channels": ((1, 3, 800, 1344), 1, 100, (32, 256)),
        "one channel": ((16, 1, 400, 400), 1, 64, (32, 256)),
        "many images": ((256, 64, 14, 14), 16, 512, (32, 224)),
    }
    for backward in (False, True):
        case = partial(roi_case, operator, backward=backward)
        for name, sizes in shapes.items():
            yield case(name, *roi_inputs(*sizes))
        masks = roi_inputs((8, 1, 800, 1216), 1, 128, (32, 512))
        yield case("mask targets", *masks, bins=28, ratio=-1)
        input, *rest = roi_inputs((1, 128, 38, 63), 16, 200, (32, 512))
        yield case("channels_last", input.contiguous(memory_format=torch.channels_last), *rest)
        yield case("one bin, adaptive", input, *rest, bins=1, ratio=-1)
        yield case("28 bins, adaptive", input[:, :32], *rest, bins=28, ratio=-1)
        # With 8 bins, our float32 edges and torchvision's float64 ones are both exact.
        for name, dtype in OTHER_DTYPES.items():
            yield case(name, input.to(dtype), *rest, bins=8)


def growth(operator: str, factor: int) -> Iterator[Case]:
    sizes = (factor, 256, 100, 168), 8, 1000 * factor, (32, 224)
    yield roi_case(operator, "images and boxes", *roi_inputs(*sizes))
    yield roi_case(operator, "images and boxes", *roi_inputs(*sizes), backward=True)


def usages(operator: str) -> Iterator[Usage]:
    options = {"aligned": True} if operator == "roi_align" else {}
    sizes = {
        "small": ((1, 24, 20, 27), 16, 12, (32, 256)),
        "large": ((2, 192, 76, 124), 8, 500, (24, 400)),
    }
    for name, size in sizes.items():
        input, boxes, scale = roi_inputs(*size)
        call = Call(name, input, boxes, 8, scale, **options)
        yield Usage(operator, call, "torchvision", getattr(torchvision.ops, operator))
