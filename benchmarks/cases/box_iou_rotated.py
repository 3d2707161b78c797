"""box_iou_rotated beside torchvision's box_iou. OpenVINO and ONNX Runtime have none."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torchvision
from interfaces import Usage
from measure import Case
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call
from ascend_ops.testing.rows.box_iou_rotated import rotated_boxes


def iou_case(name: str, rows: int, columns: int, extent: float = 1024) -> Case:
    return _case(name, rotated_boxes(rows, extent), rotated_boxes(columns, extent, seed=1))


def _case(name: str, *boxes: Tensor) -> Case:
    theirs = partial(torchvision.ops.box_iou, *boxes, fmt="cxcywhr")
    ours = partial(ascend_ops.box_iou_rotated, *boxes)
    # The tolerance is for torchvision, which drops or doubles a corner that lies near another.
    return Case("box_iou_rotated", name, ours, {"torchvision": theirs}, tolerance=0.05)


def headline() -> Iterator[Case]:
    yield replace(iou_case("1000 x 1000", 1000, 1000), targets={"peer": 10})


def tiny() -> Iterator[Case]:
    yield iou_case("tiny", 2, 2)


def cliffs() -> Iterator[Case]:
    yield iou_case("all overlap", 300, 300, extent=10)
    yield iou_case("20 x 50000", 20, 50_000)
    yield iou_case("50000 x 20", 50_000, 20)
    yield iou_case("50000 x 1", 50_000, 1)


def growth(factor: int) -> Iterator[Case]:
    yield iou_case("rows", 2000 * factor, 5000)


def usages() -> Iterator[Usage]:
    theirs = partial(torchvision.ops.box_iou, fmt="cxcywhr")
    for name, rows, columns in ("small", 15, 40), ("large", 250, 3000):
        call = Call(name, rotated_boxes(rows, 700), rotated_boxes(columns, 700, seed=1))
        yield Usage("box_iou_rotated", call, "torchvision", theirs, tolerance=0.05)
