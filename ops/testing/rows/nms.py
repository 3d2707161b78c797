"""The rows of nms and batched_nms."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, nan
from typing import Any

import numpy as np
import torch

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


def best_first(scores: np.ndarray) -> np.ndarray:
    return np.lexsort((-np.nan_to_num(scores, posinf=inf, neginf=-inf), ~np.isnan(scores)))


@np.errstate(over="ignore")
def passing(scores: np.ndarray, threshold: float | None) -> np.ndarray:
    if threshold is None:
        return np.arange(scores.size)
    return np.flatnonzero(scores > scores.dtype.type(threshold))


@np.errstate(all="ignore")
def batched_oracle(
    boxes: np.ndarray,
    scores: np.ndarray,
    idxs: np.ndarray,
    iou_threshold: float,
    max_output: int | None = None,
) -> Expected:
    x1, y1, x2, y2 = boxes.astype(np.float64 if boxes.dtype == np.float64 else np.float32).T
    area, alive, kept = (x2 - x1) * (y2 - y1), np.ones(len(boxes), bool), []
    for i in best_first(scores):
        if alive[i]:
            kept.append(i)
            width = np.maximum(np.minimum(x2[i], x2) - np.maximum(x1[i], x1), 0)
            height = np.maximum(np.minimum(y2[i], y2) - np.maximum(y1[i], y1), 0)
            iou = width * height / (area[i] + area - width * height)
            alive &= ~((iou.astype(np.float64) > iou_threshold) & (idxs == idxs[i]))
    return [np.array(kept[:max_output], np.int64)], None


def _oracle(
    boxes: np.ndarray, scores: np.ndarray, iou_threshold: float, max_output: int | None = None
) -> Expected:
    return batched_oracle(boxes, scores, np.zeros(len(boxes)), iou_threshold, max_output)


def _padded_oracle(
    boxes: np.ndarray,
    scores: np.ndarray,
    iou_threshold: float,
    max_output: int,
    idxs: np.ndarray | None = None,
    score_threshold: float | None = None,
) -> Expected:
    categories = np.broadcast_to(0 if idxs is None else idxs, scores.shape)
    indices = np.full((*scores.shape[:-1], max_output), -1)
    for image in np.ndindex(scores.shape[:-1]):
        rows = passing(scores[image], score_threshold)
        arrays = boxes[image][rows], scores[image][rows], categories[image][rows]
        (kept,), _ = batched_oracle(*arrays, iou_threshold, max_output)
        indices[image][: len(kept)] = rows[kept]
    return [indices, np.asarray((indices >= 0).sum(-1))], None


def _samples() -> Iterator[Call]:
    boxes, scores = random_boxes(700, 1, 500)[:, 1:], normal(700)
    for dtype in FLOATS:
        yield Call(name_of(dtype), boxes.to(dtype), scores.to(dtype), 0.5)
    yield Call("integer boxes", boxes.int(), scores, 0.3)
    yield Call("strided", boxes.t().contiguous().t()[::3], scores[::3], 0.25)
    for threshold in (-0.5, 0, 1):
        yield Call(f"threshold {threshold}", boxes[:50], scores[:50], threshold)
    for limit in (0, 1, 300, np.int32(17), 701):
        yield Call(f"at most {limit}", boxes, scores, 0.5, max_output=limit)
    yield Call("no boxes", boxes[:0], scores[:0], 0.5)
    yield Call("40 equal boxes", boxes[:1].expand(40, 4), torch.ones(40), 0.5)
    large = torch.tensor([[0, 0, 320, 320]] * 2).half()
    yield Call("areas past float16", large, torch.ones(2).half(), 0.5)
    apart = torch.tensor([[0, 0, 1, 1], [5, 5, 6, 6.0]])
    yield Call("negative scores", apart, torch.tensor([-3.0, -2.0]), 0.5)
    special = torch.tensor([-0.0, 0.0, inf, nan, -inf, 1, nan, -0.0])
    yield Call("special scores", boxes[:8], special, 0.9)
    tenth = torch.tensor([[0, 0, 10, 1], [0, 0, 1, 1.0]])  # float32(0.1) is above 0.1
    yield Call("threshold is a double", tenth, torch.tensor([2.0, 1.0]), 0.1)
    yield Call("IoU at the threshold", tenth, torch.tensor([2.0, 1.0]), float(np.float32(0.1)))
    odd = [[0, 0, 4, 4], [nan, 0, 4, 4], [4, 4, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, inf, 4]]
    yield Call("degenerate boxes", torch.tensor(odd), scores[:6], 0.1)


def _batched_samples() -> Iterator[Call]:
    for call in _samples():
        boxes, scores, threshold = call.args
        yield Call(
            call.name, boxes, scores, torch.arange(len(boxes)) // 2 % 5, threshold, **call.kwargs
        )
    boxes, scores = random_boxes(90, 1, 50)[:, 1:], normal(90)
    three = torch.arange(90) % 3 - 1
    for idxs in (three.to(torch.int8), three / 4, three + 2**60):
        yield Call(f"categories like {idxs[0]}", boxes, scores, idxs, 0.3)
    mirrored = torch.tensor([[0, 0, 9, 9], [-10, -10, -1, -1.0]])
    yield Call("negative coordinates", mirrored, torch.ones(2), torch.tensor([0, 1]), 0.5)
    far = torch.tensor([[990, 990, 1000, 1000]] * 2).half()
    yield Call("float16 in category 70", far, torch.ones(2), torch.tensor([70, 70]), 0.5)


def _padded_samples() -> Iterator[Call]:
    for call in _samples():
        yield Call(call.name, *call.args, call.kwargs.get("max_output", 40))
    for call in _batched_samples():
        boxes, scores, idxs, threshold = call.args
        if len(boxes) < 100:
            yield Call(f"{call} with idxs", boxes, scores, threshold, 40, idxs=idxs)
    boxes, scores = random_boxes(270, 1, 80)[:, 1:].reshape(3, 90, 4), normal(3, 90)
    idxs = torch.arange(270).view(3, 90) % 7 % 3
    yield Call("a batch", boxes, scores, 0.4, 70)
    yield Call("a batch with its own idxs", boxes, scores, 0.2, 20, idxs)
    yield Call("a batch that shares idxs", boxes, scores, 0.2, 95, idxs[1], score_threshold=-0.5)
    yield Call(
        "a batch that shares boxes", boxes[:1].expand(3, 90, 4), scores.t().contiguous().t(), 0.4, 9
    )
    yield Call("no images", boxes[:0], scores[:0], 0.4, 5)
    yield Call("images with no boxes", boxes[:, :0], scores[:, :0], 0.4, 5, idxs[0, :0])
    uneven = scores + torch.tensor([[9], [0], [-9]])
    yield Call("all, some and none pass", boxes, uneven, 0.4, 30, score_threshold=0.25)
    special = torch.tensor([-0.0, 0.1, inf, nan, -inf, 1, 0.0, -1])
    for floor in (-inf, -0.0, 0.1, 1e39):
        yield Call(f"scores above {floor}", boxes[0, :8], special, 0.9, 8, score_threshold=floor)


def _bad_calls() -> Iterator[BadCall]:
    boxes, scores = normal(3, 4), normal(3)
    yield BadCall(Call("5 columns", normal(3, 5), scores, 0.5), ValueError, r"boxes .*\[3, 5\]")
    yield BadCall(Call("too few scores", boxes, scores[:2], 0.5), ValueError, r"\[3\], got \[2\]")
    yield BadCall(Call("2-D scores", boxes, boxes, 0.5), ValueError, r"scores .*got \[3, 4\]")
    yield BadCall(Call("integer scores", boxes, scores.long(), 0.5), TypeError, "scores .*int64")
    yield BadCall(
        Call("complex boxes", boxes.to(torch.cfloat), scores, 0.5), TypeError, "boxes .*complex"
    )
    yield BadCall(Call("NaN threshold", boxes, scores, nan), ValueError, "iou_threshold .*got nan")
    yield BadCall(Call("no threshold", boxes, scores, None), TypeError, "iou_threshold .*got None")
    yield BadCall(
        Call("negative limit", boxes, scores, 0.5, max_output=-1), ValueError, "max_output .*got -1"
    )
    yield BadCall(
        Call("float limit", boxes, scores, 0.5, max_output=2.0), TypeError, "max_output .*got 2.0"
    )


def _padded_bad_calls() -> Iterator[BadCall]:
    for bad in _bad_calls():
        yield replace(
            bad, call=Call(bad.call.name, *bad.call.args, **{"max_output": 2} | bad.call.kwargs)
        )
    arguments = normal(3, 4), normal(3), 0.5
    yield BadCall(Call("no limit", *arguments, None), TypeError, "max_output .*got None")
    yield BadCall(
        Call("limit of 2^31", *arguments, 2**31), ValueError, "max_output .*got 2147483648"
    )
    yield BadCall(Call("too few idxs", *arguments, 2, torch.zeros(1)), ValueError, r"idxs .*\[1\]")
    yield BadCall(
        Call("NaN score threshold", *arguments, 2, score_threshold=nan),
        ValueError,
        "score_threshold .*got nan",
    )
    boxes, scores = normal(2, 3, 4), normal(2, 3)
    yield BadCall(
        Call("scores of one image", boxes, scores[0], 0.5, 2),
        ValueError,
        r"scores .*\[2, 3\], got \[3\]",
    )
    yield BadCall(
        Call("idxs of one image", boxes, scores, 0.5, 2, scores[:1]),
        ValueError,
        r"idxs .*\[2, 3\], got \[1, 3\]",
    )


def _batched_bad_calls() -> Iterator[BadCall]:
    idxs = torch.zeros(3, dtype=torch.int64)
    for bad in _bad_calls():
        boxes, scores, threshold = bad.call.args
        yield replace(
            bad, call=Call(bad.call.name, boxes, scores, idxs, threshold, **bad.call.kwargs)
        )
    boxes, scores = normal(3, 4), normal(3)
    yield BadCall(Call("too few idxs", boxes, scores, idxs[:1], 0.5), ValueError, r"idxs .*\[1\]")
    yield BadCall(Call("no idxs", boxes, scores, None, 0.5), TypeError, "idxs .*got NoneType")


def _example(name: str, *args: Any, **kwargs: Any) -> Call:
    return Call(name, random_boxes(11, 1, 20)[:, 1:].clone(), normal(11), *args, **kwargs)


_IDXS = torch.arange(11) % 2


def _padded_examples() -> Iterator[Call]:
    yield _example("cut", 0.1, 3)
    boxes = random_boxes(33, 1, 20)[:, 1:].reshape(3, 11, 4).clone()
    yield Call("a padded batch", boxes, normal(3, 11), 0.1, 12, idxs=_IDXS, score_threshold=-0.5)


def _workloads(*max_output: int) -> Iterator[Call]:
    for count in (100, 1000, 6000, 30_000):
        boxes = random_boxes(count, 1, 1000)[:, 1:].clone()
        yield Call(f"{count} boxes", boxes, normal(count), 0.7, *max_output)


def _batched_workloads() -> Iterator[Call]:
    for call in _workloads():
        boxes, scores, threshold = call.args
        yield Call(
            f"{call} in 80 categories", boxes, scores, torch.arange(len(boxes)) % 80, threshold
        )


NMS = Row(
    ascend_ops.nms,
    _samples,
    _bad_calls,
    _oracle,
    exact=True,
    differentiable=0,
    examples=lambda: [_example("all", 0.1), _example("the best 3", 0.1, max_output=3)],
    workloads=_workloads,
    sized_by_data=True,
)
BATCHED_NMS = Row(
    ascend_ops.batched_nms,
    _batched_samples,
    _batched_bad_calls,
    batched_oracle,
    exact=True,
    differentiable=0,
    examples=lambda: [_example("two categories", _IDXS, 0.1)],
    workloads=_batched_workloads,
    sized_by_data=True,
)
PADDED_NMS = Row(
    ascend_ops.padded_nms,
    _padded_samples,
    _padded_bad_calls,
    _padded_oracle,
    exact=True,
    differentiable=0,
    examples=_padded_examples,
    workloads=lambda: _workloads(300),
)
