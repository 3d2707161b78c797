"""The row of points_in_boxes."""

from collections.abc import Iterator
from math import inf, nan, pi

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


@np.errstate(all="ignore")
def _oracle(points: np.ndarray, boxes: np.ndarray, *, first: bool = False) -> Expected:
    """Computes in float64, with (x, y) as a complex number.

    No sample is within rounding of a side.
    """
    points, boxes = points.astype(float)[:, :, None], boxes.astype(float)[:, None]
    x, y, z = np.moveaxis(points - boxes[..., :3], -1, 0)
    length, width, height, yaw = np.moveaxis(boxes[..., 3:], -1, 0)
    local = (x + 1j * y) * np.exp(-1j * yaw)
    inside = (2 * abs(local.real) < length) & (2 * abs(local.imag) < width) & (2 * abs(z) <= height)
    inside &= np.isfinite(boxes).all(-1)
    if not first:
        return [inside], None
    misses = (inside.cumsum(2) == 0).sum(2)
    return [np.where(inside.any(2), misses, -1).astype(np.int64)], None


def scene(clouds: int, points: int, boxes: int, spread: float = 2.0) -> tuple[Tensor, Tensor]:
    """Returns points and car-sized boxes, scattered about `spread` metres around the origin."""
    extent = torch.tensor([spread, spread, 0.7])
    values = normal(clouds, boxes, 7, seed=1)
    sizes = values[..., 3:6].sigmoid() * torch.tensor([9, 4, 3])
    rows = torch.cat([values[..., :3] * extent, sizes, values[..., 6:] * 4], 2)
    return normal(clouds, points, 3) * extent, rows


def on_edges(points: int, boxes: int) -> tuple[Tensor, Tensor]:
    """Returns a scene in which each point lies within rounding of a face of a box."""
    rows = scene(1, 0, boxes, 12)[1]
    own = rows[0, torch.arange(points) % boxes].double()
    local = normal(points, 3, dtype=torch.float64)
    local = local / local.abs().amax(1, keepdim=True) * own[:, 3:6] / 2
    flat = torch.complex(local[:, 0], local[:, 1]) * (1j * own[:, 6]).exp()
    moved = own[:, :3] + torch.stack([flat.real, flat.imag, local[:, 2]], 1)
    return moved.float()[None], rows


def _scenes() -> Iterator[tuple[str, Tensor, Tensor]]:
    points, boxes = scene(2, 37, 5)
    for dtype in FLOATS:
        yield name_of(dtype), points.to(dtype), boxes.to(dtype)
    yield "integer points", points.int(), boxes.half()
    yield "points with more columns", torch.cat([points, points], 2)[..., :3], boxes
    yield "many boxes", *scene(1, 300, 150, 12)
    yield "many points", *scene(1, 4500, 19, 12)
    yield "no clouds", points[:0], boxes[:0]
    yield "no points", points[:, :0], boxes
    yield "no boxes", points, boxes[:, :0]
    lattice = torch.cartesian_prod(*[torch.arange(-2.0, 3)] * 3)[None]
    sizes: list[list[float]] = [
        [4, 2, 2],
        [2, 2, 0],
        [2, 4, -0.0],
        [0, 2, 2],
        [-4, -2, 2],
        [4, 4, -2],
        [3e38, 3e38, 3e38],
    ]
    upright = torch.tensor([[[0, 0, 0, *size, 0] for size in sizes]])
    yield "points on faces", lattice, upright
    turned = torch.tensor([[[0, 0, 0, 5, 1, 1, pi * eighths / 4] for eighths in range(-8, 9)]])
    yield "eighths of a turn", lattice, turned
    for value in nan, inf, -inf:
        odd_points, odd_boxes = lattice.clone(), upright[:, :1].repeat(1, 8, 1)
        odd_points[0, 61:64].fill_diagonal_(value)
        odd_boxes[0, :7].fill_diagonal_(value)
        yield f"{value} in each place", odd_points, odd_boxes


def _samples() -> Iterator[Call]:
    for name, points, boxes in _scenes():
        yield Call(name, points, boxes)
        yield Call(f"{name}, first", points, boxes, first=True)


def _bad_calls() -> Iterator[BadCall]:
    points, boxes = scene(2, 4, 3)
    countless = boxes[:, :1].expand(2, 2**24 + 1, 7)
    for call, error, mentions in [
        (Call("no batch", points[0], boxes), ValueError, r"points .*\[B, P, 3\], got \[4, 3\]"),
        (Call("flat points", points[..., :2], boxes), ValueError, r"points .*got \[2, 4, 2\]"),
        (Call("no yaw", points, boxes[..., :6]), ValueError, r"boxes .*got \[2, 3, 6\]"),
        (Call("one cloud's boxes", points, boxes[:1]), ValueError, r"\[2, M, 7\], got \[1, 3, 7\]"),
        (Call("too many boxes", points, countless), ValueError, "boxes .*got 16777217"),
        (Call("bool points", points > 0, boxes), TypeError, "points .*got torch.bool"),
        (Call("boxes in a list", points, [boxes]), TypeError, "boxes .*got list"),
        (Call("first in words", points, boxes, first="yes"), TypeError, "first .*got"),
    ]:
        yield BadCall(call, error, mentions)


def _examples() -> Iterator[Call]:
    yield Call("every pair", *scene(2, 11, 5))
    yield Call("the first box", *scene(2, 11, 5), first=True)


def _workloads() -> Iterator[Call]:
    for points, boxes in (16_384, 20), (278_000, 100):
        for first in False, True:
            name = f"{points} points, {'the first' if first else 'each'} of {boxes} boxes"
            yield Call(name, *scene(1, points, boxes, 25), first=first)


POINTS_IN_BOXES = Row(
    ascend_ops.points_in_boxes,
    _samples,
    _bad_calls,
    _oracle,
    exact=True,
    differentiable=0,
    examples=_examples,
    workloads=_workloads,
)
