"""nms_rotated beside OpenVINO's. torchvision and ONNX Runtime have none."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from measure import Case
from openvino import opset13
from openvino_peer import openvino_graph

import ascend_ops
from ascend_ops.testing.rows.box_iou_rotated import rotated_boxes

IOU_THRESHOLD = 0.5


def nms_case(name: str, count: int, extent: float = 1024) -> Case:
    boxes = rotated_boxes(count, extent)
    scores = (torch.randperm(count, generator=torch.Generator().manual_seed(0)) + 1) / count

    def node(boxes: Any, scores: Any) -> Any:
        limits = np.int64(count), np.float32(IOU_THRESHOLD), np.float32(0)
        return opset13.nms_rotated(boxes, scores, *map(opset13.constant, limits), clockwise=False)

    in_radians = torch.cat([boxes[:, :4], boxes[:, 4:].deg2rad()], 1)
    run = openvino_graph(node, [in_radians[None], scores[None, None]])
    ours = partial(ascend_ops.nms_rotated, boxes, scores, IOU_THRESHOLD)
    return Case("nms_rotated", name, ours, {"openvino": lambda: run()[:, 2]})


def headline() -> Iterator[Case]:
    yield replace(nms_case("5000 boxes", 5000), targets={"peer": 10})


def tiny() -> Iterator[Case]:
    yield nms_case("tiny", 4)


def cliffs() -> Iterator[Case]:
    yield nms_case("100 boxes", 100)
    yield nms_case("nearly all suppressed", 5000, extent=10)


def growth(factor: int) -> Iterator[Case]:
    yield nms_case("boxes at a fixed density", 15_000 * factor, 3000 * factor**0.5)
