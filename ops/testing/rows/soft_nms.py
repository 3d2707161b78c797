"""The row of soft_nms."""

from collections.abc import Iterator
from math import inf, nan

import numpy as np
import torch

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.meta.soft_nms import METHODS
from ascend_ops.testing.rows.nms import NMS, best_first
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


@np.errstate(all="ignore")
def _oracle(
    boxes: np.ndarray,
    scores: np.ndarray,
    iou_threshold: float = 0.3,
    method: str = "linear",
    sigma: float = 0.5,
    min_score: float = 1e-3,
) -> Expected:
    real = np.float64 if np.float64 in (boxes.dtype, scores.dtype) else np.float32
    x1, y1, x2, y2 = boxes.astype(real).T
    area, scores = (x2 - x1) * (y2 - y1), scores.astype(real)
    left, taken = np.ones(len(boxes), bool), []
    while left.any():
        i = np.flatnonzero(left)[best_first(scores[left])[0]]
        taken.append(i)
        left[i] = False
        left &= ~(scores < real(min_score))
        width = np.maximum(np.minimum(x2[i], x2) - np.maximum(x1[i], x1), 0)
        height = np.maximum(np.minimum(y2[i], y2) - np.maximum(y1[i], y1), 0)
        iou = np.nan_to_num(width * height / (area[i] + area - width * height))
        linear = np.where(iou >= real(iou_threshold), 1 - iou, 1)
        factor = linear if method == "linear" else np.exp(-(iou.astype(float) ** 2) / sigma)
        scores = np.where(left & np.isfinite(scores), scores * factor, scores).astype(real)
        left &= ~(scores < real(min_score))
    return [np.array(taken, np.int64), scores[taken]], None


def _samples_of(method: str) -> Iterator[Call]:
    def call(name: str, *args: object, **settings: object) -> Call:
        return Call(f"{method}, {name}", *args, method=method, **settings)

    boxes, scores = random_boxes(300, 1, 200)[:, 1:], normal(300).sigmoid()
    yield call("300 boxes", boxes, scores, min_score=0.01)
    boxes, scores = boxes[:40], scores[:40]
    for dtype in FLOATS:
        yield call(name_of(dtype), boxes.to(dtype), scores.to(dtype))
    yield call("integer boxes, float64 scores", boxes.int(), scores.double(), np.float64(0.1))
    yield call("float64 boxes, float16 scores", boxes.double(), scores.half())
    yield call("strided", boxes.t().contiguous().t()[::2], scores[::2], 0, sigma=2)
    yield call("no boxes", boxes[:0], scores[:0])
    yield call("all below min_score", boxes, scores, min_score=2)
    yield call("negative scores", boxes, scores - 0.6, min_score=-0.3)
    yield call("equal boxes", boxes[:1].expand(40, 4), torch.ones(40), sigma=1e-3, min_score=0)
    apart = torch.arange(70.0).flip(0)[:, None] * 3 + torch.tensor([0, 0, 2, 2])
    yield call("equal scores", apart, torch.ones(70))
    special = torch.tensor([-0.0, 0.0, inf, nan, -inf, 1, nan, inf])
    yield call("special scores", boxes[:1].expand(8, 4), special, min_score=0)
    seven_tenths = torch.tensor([[0, 0, 10, 1], [0, 0, 7, 1], [20, 0, 21, 1.0]])
    yield call("at both limits", seven_tenths, torch.tensor([9, 8, 0.7]), 0.7, min_score=0.7)
    odd = [[0, 0, 4, 4], [nan, 0, 4, 4], [4, 4, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, inf, 4]]
    yield call("degenerate boxes", torch.tensor(odd), scores[:6], 0)


def _samples() -> Iterator[Call]:
    for method in METHODS:
        yield from _samples_of(method)


def _bad_calls() -> Iterator[BadCall]:
    yield from (bad for bad in NMS.bad_calls() if not bad.call.kwargs)
    for error, settings in (
        (ValueError, {"method": "naive"}),
        (TypeError, {"method": 2}),
        (ValueError, {"sigma": 0.0, "method": "gaussian"}),
        (ValueError, {"sigma": nan, "method": "gaussian"}),
        (ValueError, {"min_score": nan}),
        (TypeError, {"min_score": None}),
    ):
        name, value = next(iter(settings.items()))
        call = Call(f"{name} {value}", normal(3, 4), normal(3), **settings)
        yield BadCall(call, error, f"{name} .*got {value!r}")


def _examples() -> Iterator[Call]:
    boxes, scores = random_boxes(11, 1, 20)[:, 1:].clone(), normal(11).sigmoid()
    yield Call("gaussian", boxes, scores, method="gaussian", min_score=0.3)


SOFT_NMS = Row(
    ascend_ops.soft_nms,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    differentiable=0,
    examples=_examples,
    sized_by_data=True,
)
