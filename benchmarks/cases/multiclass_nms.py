"""multiclass_nms beside ONNX Runtime's and OpenVINO's. The kept scores are what must agree."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
from inputs import detector_output
from interfaces import Usage
from measure import Case, Contender
from onnx_peer import onnx_session
from openvino import opset9, opset13
from openvino_peer import openvino_graph
from torch import Tensor
from torch.nn.functional import pad

import ascend_ops
from ascend_ops.testing import Call

IOU_THRESHOLD, KEPT = 0.7, 300

_GRAPH = """<ir_version: 8, opset_import: ["" : 18]>
    graph (float[1, {rows}, 4] boxes, float[1, {classes}, {rows}] scores) => (float[] best)
    <int64[1] most={{{kept}}}, float iou={{{iou}}}, float least={{{least}}}> {{
        selected = NonMaxSuppression(boxes, scores, most, iou, least)
        kept = GatherND(scores, selected)
        size = Shape(kept)
        count = Min(size, most)
        best, places = TopK(kept, count) }}"""


def case(name: str, boxes: Tensor, scores: Tensor, least: float) -> Case:
    """The peers get the scores with the classes first, as they want them."""
    by_class = scores.mT.contiguous()
    call = partial(
        ascend_ops.multiclass_nms, boxes, scores, IOU_THRESHOLD, KEPT, score_threshold=least
    )
    count = int(call().count)
    peers = {
        "onnxruntime": _onnxruntime(boxes, by_class, least),
        "openvino": _openvino_nms(boxes, by_class, least),
        "openvino MulticlassNms": _openvino_multiclass(boxes, by_class, least),
    }
    # OpenVINO's MulticlassNms takes scores within 1e-6 for equal, and may swap them.
    return Case("multiclass_nms", name, lambda: call().scores[0, :count], peers, tolerance=2e-6)


def _onnxruntime(boxes: Tensor, scores: Tensor, least: float) -> Contender:
    _, classes, rows = scores.shape
    text = _GRAPH.format(rows=rows, classes=classes, kept=KEPT, iou=IOU_THRESHOLD, least=least)
    session = onnx_session(onnx.parser.parse_model(text))
    feed = {"boxes": boxes.numpy(), "scores": scores.numpy()}
    return lambda: session.run(None, feed)[0]


def _openvino_nms(boxes: Tensor, scores: Tensor, least: float) -> Contender:
    def node(*inputs: Any) -> Any:
        limits = map(
            opset13.constant, (np.int64(KEPT), np.float32(IOU_THRESHOLD), np.float32(least))
        )
        selection = opset13.non_max_suppression(*inputs, *limits, sort_result_descending=True)
        return opset13.result(selection.output(1))

    run = openvino_graph(node, [boxes, scores])
    return lambda: run()[:KEPT, 2]


def _openvino_multiclass(boxes: Tensor, scores: Tensor, least: float) -> Contender:
    limits = {"iou_threshold": IOU_THRESHOLD, "score_threshold": least, "keep_top_k": KEPT}
    node = partial(opset9.multiclass_nms, sort_result_type="score", **limits)
    run = openvino_graph(node, [boxes, scores])
    return lambda: run()[:, 1]


def headline() -> Iterator[Case]:
    inputs = detector_output(8400, 80)
    for name, least in ("few", 0.25), ("many", 0.001):
        found = case(f"8400 boxes, 80 classes, {name} pass", *inputs, least)
        yield replace(found, targets={"peer": 3})


def tiny() -> Iterator[Case]:
    yield case("tiny", *detector_output(8, 3), 0.0)


def cliffs() -> Iterator[Case]:
    boxes, scores = detector_output(8400, 80)
    yield case("classes first, few pass", boxes, scores.mT.contiguous().mT, 0.25)
    yield case("one class", boxes, scores[..., :1].contiguous(), 0.0)
    yield case("rising scores", boxes, torch.linspace(0.1, 1, 8400 * 8).view(1, 8400, 8), 0.001)
    yield case("1203 classes", *detector_output(1000, 1203), 0.01)


def growth(factor: int) -> Iterator[Case]:
    yield case("boxes", *detector_output(2000 * factor, 80), 0.01)


def _by_torchvision(
    boxes: Tensor, scores: Tensor, threshold: float, limit: int, score_threshold: float
) -> tuple[Tensor, ...]:
    """As its detectors do it, for one image."""
    rows, labels = (scores[0] > score_threshold).nonzero().T
    candidates, values = boxes[0, rows], scores[0, rows, labels]
    kept = torchvision.ops.batched_nms(candidates, values, labels, threshold)[:limit]
    missing = limit - len(kept)
    return (
        pad(candidates[kept], (0, 0, 0, missing))[None],
        pad(values[kept], (0, missing))[None],
        *(pad(indices[kept], (0, missing), value=-1)[None] for indices in (labels, rows)),
        torch.tensor([len(kept)]),
    )


def usages() -> Iterator[Usage]:
    for name, count, classes in ("small", 120, 6), ("large", 15_000, 37):
        call = Call(name, *detector_output(count, classes), 0.55, 60, score_threshold=0.05)
        yield Usage("multiclass_nms", call, "torchvision", _by_torchvision, can_be_traced=False)
