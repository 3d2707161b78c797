"""The row of sigmoid_focal_loss."""

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


@np.errstate(all="ignore")
def _oracle(
    inputs: np.ndarray,
    targets: np.ndarray,
    alpha: float = 0.25,
    gamma: float = 2,
    reduction: str = "none",
) -> Expected:
    """Computes in long double, whose range holds the probability of every sample's logit."""
    has_labels = targets.dtype.kind == "i"
    if has_labels:
        targets = targets[..., None] == np.arange(inputs.shape[-1])
    x, t = inputs.astype(np.longdouble).clip(-5000, 5000), targets.astype(np.longdouble)
    p, not_p = 1 / (1 + np.exp(-x)), 1 / (1 + np.exp(x))
    entropy = t * np.logaddexp(0, -x) + (1 - t) * np.logaddexp(0, x)
    miss = t * not_p + (1 - t) * p
    weight, by_target = (alpha * t + (1 - alpha) * (1 - t), 2 * alpha - 1) if alpha >= 0 else (1, 0)
    focus, by_miss = miss**gamma, gamma * miss ** (gamma - 1)
    loss = weight * entropy * focus
    loss = np.where(np.isinf(inputs) & (loss > 1), inf, loss)
    divisor = np.longdouble(loss.size if reduction == "mean" else 1)

    @np.errstate(all="ignore")
    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        slopes = [weight * ((p - t) * focus + entropy * by_miss * (1 - 2 * t) * p * not_p)]
        if not has_labels:
            unweighted = entropy * by_miss * (not_p - p) - x * focus
            slopes.append(by_target * entropy * focus + weight * unweighted)
        return [np.asarray(slope * grad / divisor, float) for slope in slopes]

    return [np.asarray(loss if reduction == "none" else loss.sum() / divisor, float)], pull_back


def _magnitudes(*args: Any, **kwargs: Any) -> Expected:
    """Returns magnitudes. Losses are positive, and a target's gradient has logit-sized terms."""
    loss, pull_back = _oracle(*args, **kwargs)
    assert pull_back

    def sizes(grad: np.ndarray) -> list[np.ndarray]:
        by_input, *by_target = map(abs, pull_back(grad))
        return [by_input, *(size + abs(args[0] * grad) for size in by_target)]

    return [abs(loss[0])], sizes


def _logits(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return (3 * normal(*shape)).to(dtype)


def _soft(*shape: int) -> Tensor:
    return normal(*shape, seed=1).sigmoid()


def _hard(*shape: int) -> Tensor:
    return (normal(*shape, seed=1) > 1).float()


def _labels(classes: int, *shape: int) -> Tensor:
    """Returns random labels, of which about half are the background."""
    return (_soft(*shape) * 2 * classes).long().clamp(max=classes)


def _samples() -> Iterator[Call]:
    x, hard, soft, labels = _logits(13, 7), _hard(13, 7), _soft(13, 7), _labels(7, 13)
    for dtype in FLOATS:
        yield Call(name_of(dtype), x.to(dtype), hard.to(dtype))
    yield Call("float16 labels, summed", x.half(), labels, reduction="sum")
    yield Call("bfloat16 with float32 targets", x.bfloat16(), soft, reduction="mean")
    for gamma in (0, 0.5, 1, 2, 3.5):
        yield Call(f"soft targets, gamma {gamma}", x, soft, 0.4, gamma)
    yield Call("labels", x, labels)
    yield Call("no alpha, NumPy numbers", x, labels, np.int64(-1), np.float32(1.5), "mean")
    yield Call("labels of a batch", _logits(2, 20, 80), _labels(80, 2, 20), reduction="sum")
    yield Call("one class", _logits(50, 1), _labels(1, 50))
    yield Call("many classes", _logits(2, 2701), _labels(2701, 2))
    yield Call("one row", x[0], labels[0])
    yield Call("a long sum", _logits(5001), _hard(5001), reduction="sum")
    yield Call("0-d", x[0, 0], soft[0, 0])
    yield Call("targets past 0 and 1", x, 3 * soft - 1, gamma=3)
    for reduction in ("none", "sum", "mean"):
        yield Call(f"no rows, {reduction}", x[:0], labels[:0], reduction=reduction)
    yield Call("no classes", x[:, :0], 0 * labels, reduction="sum")
    far = torch.tensor([0, 1e-6, 9, 17, 30, 60, 88, 95, 110, 800, 4000])
    far = torch.cat([far, -far]).expand(2, -1)
    sides = torch.tensor([[0.0], [1.0]]).expand_as(far)
    for gamma in (0, 0.5, 2):
        yield Call(f"saturated logits, gamma {gamma}", far, sides, gamma=gamma)
    damaged = torch.tensor([[inf, -inf, nan, 1.0]]).expand(5, -1)
    yield Call("logits that are not finite", damaged, torch.arange(5))


def _bad_calls() -> Iterator[BadCall]:
    x, t = _logits(2, 3), _hard(2, 3)
    for call, error, mentions in [
        (Call("integer logits", x.long(), t), TypeError, "inputs .*got torch.int64"),
        (Call("bool targets", x, t.bool()), TypeError, "targets .*got torch.bool"),
        (Call("targets that broadcast", x, t[:1]), ValueError, r"\[2, 3\], got \[1, 3\]"),
        (Call("one-hot integers", x, t.long()), ValueError, r"label a row, .*\[2\], got \[2, 3\]"),
        (Call("a label of a 0-d", x[0, 0], t[0, 0].long()), ValueError, "inputs .*got 0-d"),
        (Call("alpha above 1", x, t, 1.5), ValueError, "alpha .*got 1.5"),
        (Call("negative gamma", x, t, gamma=-1), ValueError, "gamma .*got -1"),
        (Call("NaN gamma", x, t, gamma=nan), ValueError, "gamma .*got nan"),
        (Call("unknown reduction", x, t, reduction="max"), ValueError, "reduction .*got 'max'"),
        (Call("no reduction", x, t, reduction=None), ValueError, "reduction .*got None"),
    ]:
        yield BadCall(call, error, mentions)


def _examples() -> Iterator[Call]:
    yield Call("soft targets", normal(3, 5), 0.25 + _soft(3, 5) / 2, gamma=1.5)
    yield Call("labels, mean", normal(4, 3), _labels(3, 4), reduction="mean")


def _workloads() -> Iterator[Call]:
    yield Call("small", _logits(900, 80), _hard(900, 80), reduction="sum")
    yield Call("120000x80 labels", _logits(120_000, 80), _labels(80, 120_000), reduction="sum")
    yield Call("120000x80", _logits(120_000, 80), _hard(120_000, 80))


SIGMOID_FOCAL_LOSS = Row(
    ascend_ops.sigmoid_focal_loss,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    differentiable=2,
    examples=_examples,
    magnitudes=_magnitudes,
    workloads=_workloads,
)
