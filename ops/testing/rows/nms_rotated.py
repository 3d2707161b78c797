"""The row of nms_rotated."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, nan

import numpy as np
import torch

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.rows.box_iou_rotated import WITHOUT_AREA, polygon_iou, rotated_boxes
from ascend_ops.testing.rows.nms import NMS, best_first
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


def _oracle(
    boxes: np.ndarray,
    scores: np.ndarray,
    iou_threshold: float,
    idxs: np.ndarray | None = None,
    max_output: int | None = None,
) -> Expected:
    rows = list(map(tuple, boxes.tolist()))
    kept: list[int] = []
    for i in best_first(scores):
        rivals = (rows[k] for k in kept if idxs is None or idxs[k] == idxs[i])
        if not any(polygon_iou(rival, rows[i]) > iou_threshold for rival in rivals):
            kept.append(i)
    return [np.array(kept[:max_output], np.int64)], None


def _samples() -> Iterator[Call]:
    boxes, scores = rotated_boxes(270, 150), normal(270)
    yield Call("270 boxes", boxes, scores, 0.2)
    for limit in (0, 1, np.int32(9), 271):
        yield Call(f"at most {limit}", boxes, scores, 0.2, max_output=limit)
    boxes, scores = boxes[:40], scores[:40]
    for dtype in FLOATS:
        yield Call(name_of(dtype), boxes.to(dtype), scores.to(dtype), 0.3)
    yield Call("integer boxes", boxes.int(), scores, 0.3)
    yield Call("strided", boxes.t().contiguous().t()[::2], scores[::2], 0.25)
    for threshold in (-0.5, 0, 1):
        yield Call(f"threshold {threshold}", boxes, scores, threshold)
    three = torch.arange(40) % 3 - 1
    for idxs in (three.to(torch.int8), three / 4, three + 2**60):
        yield Call(f"categories like {idxs[0]}", boxes, scores, 0.1, idxs)
    yield Call("no boxes", boxes[:0], scores[:0], 0.5)
    yield Call("40 equal boxes", boxes[:1].expand(40, 5), torch.ones(40), 0.999)
    yield Call("special scores", boxes[:6], torch.tensor([-0.0, 0.0, inf, nan, -inf, nan]), 0.9)
    touching = torch.tensor([[0, 0, 4, 2, 0], [4, 0, 2, 4, 90], [0, 2, 4, 2, 180.0]])
    yield Call("shared edges", touching, scores[:3], 1e-6)
    yield Call("without area", WITHOUT_AREA.repeat(2, 1), scores[:20], 0)


def _bad_calls() -> Iterator[BadCall]:
    for bad in NMS.bad_calls():
        boxes, *rest = bad.call.args
        if boxes.shape[1] == 4:
            boxes = torch.cat([boxes, boxes[:, :1]], 1)
            yield replace(bad, call=Call(bad.call.name, boxes, *rest, **bad.call.kwargs))
    arguments = normal(3, 5), normal(3), 0.5
    yield BadCall(Call("upright", normal(3, 4), *arguments[1:]), ValueError, r"boxes .*\[3, 4\]")
    yield BadCall(Call("too few idxs", *arguments, torch.zeros(1)), ValueError, r"idxs .*\[1\]")
    yield BadCall(Call("a list of idxs", *arguments, [0, 0, 1]), TypeError, "idxs .*got list")


def _examples() -> Iterator[Call]:
    arguments = rotated_boxes(11, 100), normal(11), 0.1
    yield Call("the best 3 of two categories", *arguments, torch.arange(11) % 2, max_output=3)
    yield Call("all", *arguments)


def _workloads() -> Iterator[Call]:
    for count in (100, 1000, 5000):
        # No IoU here is so near the threshold that devices could disagree.
        yield Call(f"{count} boxes", rotated_boxes(count, 1024), normal(count), 0.5)


NMS_ROTATED = Row(
    ascend_ops.nms_rotated,
    _samples,
    _bad_calls,
    _oracle,
    exact=True,
    differentiable=0,
    examples=_examples,
    workloads=_workloads,
    sized_by_data=True,
)
