"""points_in_boxes beside its formula in plain torch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from interfaces import Usage
from measure import Case
from scans import objects, one_cell, scan
from torch import Tensor

import ascend_ops
from ascend_ops.patches.mmcv import boxes3d as mmcv
from ascend_ops.testing import Call


def formula(points: Tensor, boxes: Tensor, first: bool = False) -> Tensor:
    x, y, z, length, width, height, yaw = boxes[:, None].unbind(-1)
    dx, dy, dz = (points[..., axis, None] - centre for axis, centre in enumerate((x, y, z)))
    cos, sin = yaw.cos(), yaw.sin()
    inside = (dx * cos + dy * sin).abs() < length / 2
    inside &= ((dy * cos - dx * sin).abs() < width / 2) & (dz.abs() <= height / 2)
    if not first:
        return inside
    is_held, box = inside.max(2)
    return torch.where(is_held, box, -1)


def both_forms(name: str, points: Tensor, boxes: Tensor) -> Iterator[Case]:
    points, boxes = (
        points[..., :3].reshape(-1, points.shape[-2], 3),
        boxes.view(-1, *boxes.shape[-2:]),
    )
    for first in False, True:
        yield Case(
            "points_in_boxes",
            f"{name}, first" if first else name,
            partial(ascend_ops.points_in_boxes, points, boxes, first=first),
            {"torch": partial(formula, points, boxes, first)},
            may_differ={"torch": 1e-4},  # its sine moves a point on an edge
        )


def headline() -> Iterator[Case]:
    for case in both_forms("278,000 x 100", scan(), objects()):
        yield replace(case, targets={"peer": 50})


def tiny() -> Iterator[Case]:
    yield from both_forms("tiny", scan(32), objects(2))


def cliffs() -> Iterator[Case]:
    points, boxes = scan(50_000), objects()
    stacked = boxes * torch.tensor([0, 0, 0, 1, 1, 1, 1])
    yield from both_forms("one cell in every box", one_cell(50_000), stacked)
    yield from both_forms(
        "one cell under every box", one_cell(50_000) - torch.eye(5)[2] * 9, stacked
    )
    yield from both_forms("a box far away", points, torch.cat([boxes, boxes[:1] + 1e6]))
    yield from both_forms("one box", points, boxes[:1])
    yield from both_forms("5,000 boxes", points[::50], objects(5000))
    yield from both_forms(
        "200 small clouds", points.view(200, -1, 5), objects(4000).view(200, -1, 7)
    )
    yield from both_forms("float64", points.double(), boxes.double())


def growth(factor: int) -> Iterator[Case]:
    yield from both_forms("points", scan(100_000 * factor), objects(20))


def usages() -> Iterator[Usage]:
    for name, count, cars in ("small", 400, 6), ("large", 60_000, 45):
        points, boxes = scan(count, 3)[None], objects(cars)[None]
        from_below = boxes - torch.eye(7)[2] * boxes[..., 5:6] / 2
        patched = partial(mmcv.points_in_boxes_part, points, from_below)
        call = Call(name, points, boxes, first=True)
        yield Usage(
            "points_in_boxes", call, "torch", formula, mmcv=lambda run=patched: run().long()
        )
