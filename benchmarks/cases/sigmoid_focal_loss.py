"""sigmoid_focal_loss beside torchvision's, as it is and under Inductor."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchvision
from inputs import OTHER_DTYPES
from interfaces import Usage
from measure import Case
from torch import Tensor

import ascend_ops
from ascend_ops.patches.mmcv import focal_loss as mmcv
from ascend_ops.testing import Call


def _theirs(*args: Any, **kwargs: Any) -> Tensor:
    """Looked up at each call, so that the patch can take over."""
    return torchvision.ops.sigmoid_focal_loss(*args, **kwargs)


def _anchors(rows: int, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Logits as early in training, labels of which 1% are objects, and those as one-hot rows."""
    labels = torch.randint(100 * classes, (rows,)).clamp(max=classes)
    return (
        torch.randn(rows, classes) - 4,
        labels,
        (labels[:, None] == torch.arange(classes)).float(),
    )


def loss_case(
    name: str,
    rows: int = 20_000,
    classes: int = 80,
    *,
    gamma: float = 2,
    reduction: str = "sum",
    by_label: bool = False,
    prepare: Any = lambda tensor: tensor,
    inductor: bool = False,
) -> Case:
    logits, labels, one_hot = _anchors(rows, classes)
    logits, one_hot = prepare(logits).requires_grad_(), prepare(one_hot)
    grad = torch.ones(logits.shape if reduction == "none" else (), dtype=logits.dtype)

    def step(function: Any, targets: Tensor = one_hot) -> tuple[Tensor, ...]:
        loss = function(logits, targets, gamma=gamma, reduction=reduction)
        return loss.detach(), *torch.autograd.grad(loss, logits, grad)

    ours = partial(step, ascend_ops.sigmoid_focal_loss, labels if by_label else one_hot)
    peers = {"torchvision": partial(step, _theirs)}
    case = Case("sigmoid_focal_loss + backward", name, ours, peers, tolerance=1e-4)
    if inductor:
        torch.compiler.reset()
        case.yardsticks = {"inductor": partial(step, torch.compile(_theirs, dynamic=False))}
    return case


def headline() -> Iterator[Case]:
    case = loss_case("120000x80, summed", 120_000, inductor=True)
    yield replace(case, targets={"peer": 20, "inductor": 2})


def tiny() -> Iterator[Case]:
    yield loss_case("tiny", 4, 4)


def cliffs() -> Iterator[Case]:
    yield loss_case("labels", by_label=True)
    yield loss_case("labels of one class", 1_000_000, 1, by_label=True)
    yield loss_case("labels of 1203 classes", 1500, 1203, by_label=True)
    yield loss_case("no reduction", reduction="none")
    yield loss_case("gamma 1.5", gamma=1.5)
    yield loss_case("saturated", prepare=lambda t: t * 10 if t.min() < 0 else t)
    yield loss_case("transposed", prepare=lambda t: t.mT.contiguous().mT)
    for name, dtype in OTHER_DTYPES.items():
        yield loss_case(name, reduction="none", prepare=partial(Tensor.to, dtype=dtype))


def growth(factor: int) -> Iterator[Case]:
    yield loss_case("rows", 60_000 * factor)


def usages() -> Iterator[Usage]:
    for name, rows in ("small", 100), ("large", 20_000):
        logits, labels, one_hot = _anchors(rows, 80)
        call = Call(name, logits, one_hot, reduction="sum")
        patched = partial(mmcv.sigmoid_focal_loss, logits, labels, reduction="sum")
        yield Usage("sigmoid_focal_loss", call, "torchvision", _theirs, mmcv=patched)
