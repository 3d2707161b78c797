"""soft_nms beside OpenVINO's, which has only the Gaussian method, and a loop in NumPy."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from inputs import proposals, random_boxes
from interfaces import Usage
from measure import Case, Contender
from openvino import opset13
from openvino_peer import openvino_graph
from torch import Tensor

import ascend_ops
from ascend_ops.patches.mmcv import nms as mmcv
from ascend_ops.testing import Call

IOU_THRESHOLD, SIGMA, MIN_SCORE = 0.3, 0.5, 1e-3


def soft_nms_case(name: str, boxes: Tensor, method: str = "gaussian") -> Case:
    scores = (torch.randperm(len(boxes)) + 1).to(boxes.dtype) / len(boxes)

    def ours() -> Tensor:
        return ascend_ops.soft_nms(
            boxes, scores, IOU_THRESHOLD, method=method, sigma=SIGMA, min_score=MIN_SCORE
        )[0]

    if method == "linear":
        return Case("soft_nms", name, ours, {"numpy": lambda: _numpy_linear(boxes, scores)[0]})
    # Its exponential rounds otherwise, which can swap two boxes of nearly equal scores.
    peers = {"openvino": _openvino_gaussian(boxes, scores)}
    return Case("soft_nms", name, ours, peers, may_differ={"openvino": 0.02})


def _openvino_gaussian(boxes: Tensor, scores: Tensor) -> Contender:
    def node(*inputs: Any) -> Any:
        # No IoU drops a box outright, and OpenVINO's sigma is half of ours.
        # It drops a score that equals its threshold, which we keep.
        threshold = np.nextafter(np.float32(MIN_SCORE), np.float32(0))
        settings = np.int64(len(boxes)), *np.float32([1, threshold, SIGMA / 2])
        return opset13.non_max_suppression(
            *inputs, *map(opset13.constant, settings), sort_result_descending=False
        )

    run = openvino_graph(node, [boxes[None], scores[None, None]])
    return lambda: run()[:, 2]


def _numpy_linear(boxes: Tensor, scores: Tensor) -> tuple[np.ndarray, np.ndarray]:
    x1, y1, x2, y2 = boxes.numpy().T
    table = np.stack([x1, y1, x2, y2, (x2 - x1) * (y2 - y1), scores, np.arange(len(x1), dtype="f")])
    taken, final = [], []
    while table.size:
        best = table[5].argmax()
        box = table[:, best, None]
        taken.append(int(box[6, 0]))
        final.append(box[5, 0])
        sides = np.maximum(np.minimum(box[2:4], table[2:4]) - np.maximum(box[:2], table[:2]), 0)
        shared = sides[0] * sides[1]
        iou = shared / (box[4] + table[4] - shared)
        table[5] *= np.where(iou >= IOU_THRESHOLD, 1 - iou, 1)  # 0 for the box itself
        table = table[:, table[5] >= MIN_SCORE]
    return np.array(taken), np.array(final)


def _spread_out(count: int) -> Tensor:
    side = 40 * count**0.5
    return random_boxes(count, side, side, (8, 64))


def headline() -> Iterator[Case]:
    yield replace(soft_nms_case("Gaussian, 5000 boxes", proposals(5000)), targets={"peer": 3})
    yield soft_nms_case("linear, 5000 boxes", proposals(5000), "linear")


def tiny() -> Iterator[Case]:
    yield soft_nms_case("tiny", proposals(4))


def cliffs() -> Iterator[Case]:
    yield soft_nms_case("100 boxes", proposals(100))
    yield soft_nms_case("one crowd", random_boxes(5000, 110, 110, (80, 105)))
    yield soft_nms_case("spread out", _spread_out(3000))


def growth(factor: int) -> Iterator[Case]:
    yield soft_nms_case("boxes at a fixed density", _spread_out(100_000 * factor))


def usages() -> Iterator[Usage]:
    def theirs(boxes: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, _numpy_linear(boxes, scores)))

    for name, count in ("small", 40), ("large", 1500):
        boxes, scores = (
            random_boxes(count, 640, 640, (12, 200)),
            (torch.randperm(count) + 1) / count,
        )

        def through_mmcv(boxes: Tensor = boxes, scores: Tensor = scores) -> tuple[Tensor, ...]:
            detections, kept = mmcv._soft_nms(boxes, scores, IOU_THRESHOLD, SIGMA, MIN_SCORE, 1, 0)
            return kept, detections[:, 4]

        call = Call(name, boxes, scores)
        yield Usage(
            "soft_nms",
            call,
            "numpy",
            theirs,
            has_gradient=False,
            can_be_traced=False,
            mmcv=through_mmcv,
        )
