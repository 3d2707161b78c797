"""The row of multiclass_nms."""

from collections.abc import Iterator
from math import inf, nan

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.rows.nms import batched_oracle, best_first, passing
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


def _oracle(
    boxes: np.ndarray,
    scores: np.ndarray,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    max_candidates: int | None = None,
    max_class_candidates: int | None = None,
) -> Expected:
    found = [np.zeros((4, 0), np.int64)]
    for image, table in enumerate(scores):
        pairs = passing(table, score_threshold)
        pairs = pairs[best_first(table.ravel()[pairs])]
        for label in range(table.shape[1] if max_class_candidates is not None else 0):
            pairs = np.delete(
                pairs, np.flatnonzero(pairs % table.shape[1] == label)[max_class_candidates:]
            )
        pairs = pairs[:max_candidates]
        rows, classes = np.divmod(pairs, table.shape[1])
        corners = boxes[(image, rows, classes)[: boxes.ndim - 1]]
        (kept,), _ = batched_oracle(
            corners, table[rows, classes], classes, iou_threshold, max_output
        )
        found.append(np.stack([kept * 0 + image, np.arange(len(kept)), rows[kept], classes[kept]]))
    images, places, rows, classes = np.concatenate(found, 1)
    sources = (images, rows, classes)[: boxes.ndim - 1], (images, rows, classes)

    def padded(values: np.ndarray, padding: int) -> np.ndarray:
        result = np.full((len(scores), max_output, *values.shape[1:]), padding, values.dtype)
        result[images, places] = values
        return result

    def pull_back(*grads: np.ndarray) -> list[np.ndarray]:
        inputs = [
            (array, source)
            for array, source in zip((boxes, scores), sources, strict=True)
            if array.dtype.kind == "f"
        ]
        totals = [np.zeros(array.shape) for array, _ in inputs]
        for total, (_, source), grad in zip(totals, inputs, grads, strict=True):
            np.add.at(total, source, grad[images, places])
        return totals

    values = padded(boxes[sources[0]], 0), padded(scores[sources[1]], 0)
    count = np.bincount(images, minlength=len(scores))
    return [*values, padded(classes, -1), padded(rows, -1), count], pull_back


def _boxes(*shape: int, extent: int = 80) -> Tensor:
    return random_boxes(int(np.prod(shape)), 1, extent)[:, 1:].reshape(*shape, 4).clone()


def _samples() -> Iterator[Call]:
    boxes, own, scores = _boxes(2, 60), _boxes(2, 60, 5), normal(2, 60, 5)
    for dtype in FLOATS:
        yield Call(name_of(dtype), boxes.to(dtype), scores.to(dtype), 0.3, 50, score_threshold=0.5)
    yield Call("integer boxes", boxes.int(), scores, 0.3, 20)
    yield Call("a box for each class", own, scores, 0.2, 301)
    yield Call(
        "classes first",
        own.permute(3, 2, 0, 1).contiguous().permute(2, 3, 1, 0),
        scores.mT.contiguous().mT,
        0.2,
        40,
    )
    yield Call("without the background", own[:, :, 1:], scores[:, :, 1:], 0.2, 40)
    yield Call("one class", boxes, scores[:, :, :1], 0.3, 40)
    for limit in (0, 1, np.int32(33), 301):
        yield Call(f"{limit} candidates", boxes, scores, 0.3, 30, max_candidates=limit)
        yield Call(f"{limit} of each class", own, scores, 0.3, 200, max_class_candidates=limit)
    uneven = scores + torch.tensor([9, -9]).view(2, 1, 1)
    yield Call("all or none pass", boxes, uneven, 0.3, 30, score_threshold=0, max_candidates=40)
    yield Call("equal scores", boxes, scores.round(), 0.3, 200, max_candidates=150)
    cuts = {"score_threshold": -1, "max_candidates": 70, "max_class_candidates": 15}
    yield Call(
        "equal scores and every cut", boxes, (scores + torch.arange(5) / 2).round(), 0.3, 80, **cuts
    )
    yield Call("equal boxes", boxes[:, :1].expand(2, 60, 4), scores, 0.5, 7)
    for threshold in (-0.5, 0, 1):
        yield Call(f"threshold {threshold}", boxes, scores, threshold, 30)
    special = torch.tensor([-0.0, 0.1, inf, nan, -inf, 1, 0.0, nan]).view(1, 4, 2)
    for floor in (None, -inf, 0.1):
        yield Call(f"scores above {floor}", boxes[:1, :4], special, 0.9, 8, score_threshold=floor)
        options = {"score_threshold": floor, "max_class_candidates": 2}
        yield Call(f"two of each class above {floor}", boxes[:1, :4], special, 0.9, 8, **options)
    yield Call("no images", boxes[:0], scores[:0], 0.5, 3)
    yield Call("no boxes", boxes[:, :0], scores[:, :0], 0.5, 3)
    yield Call("no classes", boxes, scores[:, :, :0], 0.5, 3)
    yield Call("no output", boxes, scores, 0.5, 0)


def _bad_calls() -> Iterator[BadCall]:
    good = {
        "boxes": normal(2, 3, 4),
        "scores": normal(2, 3, 5),
        "iou_threshold": 0.5,
        "max_output": 2,
    }
    for name, value, error, mentions in (
        ("boxes", normal(3, 4), ValueError, r"\[2, 3, 4\], got \[3, 4\]"),
        ("boxes", normal(2, 3, 6, 4), ValueError, r"\[2, 3, 5, 4\], got \[2, 3, 6, 4\]"),
        ("boxes", normal(2, 3, 4) > 0, TypeError, "bool"),
        ("scores", normal(2, 3), ValueError, r"\[B, N, C\], got \[2, 3\]"),
        ("scores", normal(2, 3, 5).long(), TypeError, "int64"),
        ("scores", None, TypeError, "got NoneType"),
        ("iou_threshold", nan, ValueError, "got nan"),
        ("score_threshold", nan, ValueError, "got nan"),
        ("score_threshold", "high", TypeError, "got 'high'"),
        ("max_output", -1, ValueError, "got -1"),
        ("max_output", 2**31, ValueError, "got 2147483648"),
        ("max_output", None, TypeError, "got None"),
        ("max_candidates", -1, ValueError, "got -1"),
        ("max_class_candidates", -1, ValueError, "got -1"),
        ("max_candidates", 2.0, TypeError, "got 2.0"),
    ):
        arguments = list((good | {name: value}).items())
        call = Call(
            f"{name} {mentions}", *(value for _, value in arguments[:4]), **dict(arguments[4:])
        )
        yield BadCall(call, error, f"{name} .*{mentions}")


def _examples() -> Iterator[Call]:
    scores = normal(42).argsort().view(2, 7, 3) / 4  # finite differences keep this order
    cuts = {"score_threshold": 1.1, "max_candidates": 9, "max_class_candidates": 4}
    yield Call("cut", _boxes(2, 7, extent=20), scores, 0.1, 5, **cuts)


def _workloads() -> Iterator[Call]:
    scores = normal(1, 8400, 80).sub(4).sigmoid()
    boxes = _boxes(1, 8400, extent=640)
    yield Call("8400 boxes, 80 classes, few pass", boxes, scores, 0.7, 300, score_threshold=0.5)
    yield Call("8400 boxes, 80 classes, most pass", boxes, scores, 0.7, 300, score_threshold=0.001)
    boxes, scores = _boxes(2, 1000, 90, extent=800), normal(2, 1000, 90).mul(2).softmax(2)
    yield Call(
        "2 x 1000 boxes for each of 90 classes", boxes, scores, 0.5, 100, score_threshold=0.05
    )


MULTICLASS_NMS = Row(
    ascend_ops.multiclass_nms,
    _samples,
    _bad_calls,
    _oracle,
    exact=True,
    differentiable=2,
    examples=_examples,
    workloads=_workloads,
)
