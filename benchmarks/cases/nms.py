"""nms and batched_nms beside torchvision's, ONNX Runtime's and OpenVINO's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision
from inputs import detector_output, proposals, random_boxes
from interfaces import Usage
from measure import Case, Contender
from onnx import TensorProto
from onnx_peer import onnx_node
from openvino import opset13
from openvino_peer import openvino_graph
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call

IOU_THRESHOLD = 0.7


def nms_case(name: str, boxes: Tensor) -> Case:
    scores = _distinct_scores(boxes)
    peers: dict[str, Contender] = {
        "torchvision": lambda: torchvision.ops.nms(boxes, scores, IOU_THRESHOLD)
    }
    if boxes.dtype == torch.float32:
        run = onnx_node(
            "NonMaxSuppression",
            [
                boxes[None],
                scores[None, None],
                torch.tensor([len(boxes)]),
                torch.tensor([IOU_THRESHOLD]),
            ],
            TensorProto.INT64,
        )
        peers["onnxruntime"] = lambda: run()[:, 2]
        peers["openvino"] = _openvino_nms(boxes, scores)
    return Case("nms", name, lambda: ascend_ops.nms(boxes, scores, IOU_THRESHOLD), peers)


def _openvino_nms(boxes: Tensor, scores: Tensor) -> Contender:
    def node(*inputs: Any) -> Any:
        limits = np.int64(len(boxes)), np.float32(IOU_THRESHOLD), np.float32(0)
        return opset13.non_max_suppression(
            *inputs, *map(opset13.constant, limits), sort_result_descending=False
        )

    run = openvino_graph(node, [boxes[None], scores[None, None]])
    return lambda: run()[:, 2]


def batched_nms_case(name: str, boxes: Tensor, categories: int) -> Case:
    # Whole coordinates survive the offsets that torchvision adds.
    args = (
        boxes.round(),
        _distinct_scores(boxes),
        torch.arange(len(boxes)) % categories,
        IOU_THRESHOLD,
    )
    theirs = partial(torchvision.ops.batched_nms, *args)
    return Case(
        "batched_nms", name, partial(ascend_ops.batched_nms, *args), {"torchvision": theirs}
    )


def _distinct_scores(boxes: Tensor) -> Tensor:
    # The peers break ties in orders of their own.
    return (torch.randperm(len(boxes)) + 1).to(boxes.dtype) / len(boxes)


def _aerial(count: int, huge: int = 0) -> Tensor:
    side = 40 * count**0.5
    small = random_boxes(count - huge, side, side, (4, 16))
    return torch.cat([small, random_boxes(huge, side, side, (side / 20, side))])


def headline() -> Iterator[Case]:
    for count, target in ((1000, 3), (6000, 4), (20000, 6)):
        yield replace(nms_case(f"{count} boxes", proposals(count)), targets={"peer": target})


def tiny() -> Iterator[Case]:
    yield nms_case("tiny", proposals(4))


def cliffs() -> Iterator[Case]:
    yield nms_case("100 boxes", proposals(100))
    yield nms_case("float64", proposals(3000).double())
    yield nms_case("nearly all suppressed", random_boxes(20000, 110, 110, (100, 105)))
    yield nms_case("none suppressed", random_boxes(3000, 5000, 5000, (4, 8)))
    yield nms_case("40 crowds", detector_output(8400, 1)[0][0])
    halves = torch.empty(6000, 2).uniform_(-10, 10).exp()
    yield nms_case("nested", torch.cat([-halves, halves], 1))
    corners, sides = 2000 * torch.rand(6000, 2), torch.empty(6000, 2).uniform_(-1, 7).exp()
    yield nms_case("very unequal", torch.cat([corners, corners + sides], 1))
    yield batched_nms_case("80 categories", proposals(4000), 80)
    yield batched_nms_case("3 categories", proposals(600), 3)


def growth(factor: int) -> Iterator[Case]:
    yield nms_case("pairs of boxes", proposals(round(6000 * factor**0.5)))
    yield nms_case("small boxes at a fixed density", _aerial(100_000 * factor))
    yield nms_case("the same, with 100 huge ones", _aerial(100_000 * factor, huge=100))
    yield batched_nms_case("categories of 500", proposals(10_000 * factor), 20 * factor)


def _padded_by_torchvision(
    boxes: Tensor, scores: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    kept = torchvision.ops.nms(boxes, scores, threshold)[:limit]
    return torch.nn.functional.pad(kept, (0, limit - len(kept)), value=-1), torch.tensor(len(kept))


def usages() -> Iterator[Usage]:
    for name, count in ("small", 150), ("large", 9000):
        boxes = random_boxes(count, 640, 640, (12, 200))
        call = Call(name, boxes, _distinct_scores(boxes), 0.45)
        yield Usage("nms", call, "torchvision", torchvision.ops.nms)
        call = Call(name, *call.args, count // 10)
        yield Usage("padded_nms", call, "torchvision", _padded_by_torchvision, can_be_traced=False)
