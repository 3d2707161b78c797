"""The row of box_iou_rotated. Its oracle clips one polygon by the other, in float64."""

import functools
import math
from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal

Box = tuple[float, ...]

_TIE = 2.0**-30  # edges closer than this coincide, as docs/rotated.md says


@functools.lru_cache(2**16)
def polygon_iou(a: Box, b: Box, mode: str = "iou") -> float:
    if not _have_area(a, b):
        return 0.0
    origin = complex(*a[:2])
    polygon, window = _corners(a, origin), _corners(b, origin)
    for start, end in _sides(window):
        depths = [_cross(end - start, point - start) for point in polygon]
        clipped = []
        for (point, after), (depth, next_depth) in zip(
            _sides(polygon), _sides(depths), strict=True
        ):
            if depth >= 0:
                clipped.append(point)
            if (depth >= 0) != (next_depth >= 0):
                clipped.append(point + (after - point) * depth / (depth - next_depth))
        polygon = clipped
    shared = abs(sum(_cross(p - polygon[0], q - polygon[0]) for p, q in _sides(polygon))) / 2
    return shared / (a[2] * a[3] + (b[2] * b[3] - shared if mode == "iou" else 0))


def _have_area(a: Box, b: Box) -> bool:
    return all(map(math.isfinite, a + b)) and min(*a[2:4], *b[2:4]) > 0


def _area_slopes(a: Box, b: Box) -> np.ndarray:
    """Returns the derivatives of the shared area with respect to the five numbers of `a`.

    Each is the area swept by the parts of a's sides that lie inside `b`.
    """
    origin, slopes = complex(*a[:2]), np.zeros(5)
    walls = [(p, (q - p) / abs(q - p)) for p, q in _sides(_corners(b, origin))]
    for side, (start, end) in enumerate(_sides(_corners(a, origin))):
        low, high, share = 0.0, 1.0, 1.0
        for wall, (point, direction) in enumerate(walls):
            before, after = (_cross(direction, place - point) for place in (start, end))
            scale = abs(b[0] - a[0]) + abs(b[1] - a[1]) + (a[3 - side % 2] + b[3 - wall % 2]) / 2
            if abs(before - after) <= _TIE * abs(end - start) and abs(before) <= _TIE * scale:
                share = 0.5
            elif max(before, after) <= 0:
                share, high = 0, 0
            elif before < 0:
                low = max(low, before / (before - after))
            elif after < 0:
                high = min(high, before / (before - after))
        swept = (end - start) * max(high - low, 0) * share
        moment = ((start + (end - start) * (low + high) / 2).conjugate() * swept).real
        slopes += swept.imag, -swept.real, 0, 0, math.radians(moment)
        slopes[3 - side % 2] += abs(swept) / 2
    return slopes


@functools.lru_cache(2**16)
def pair_slopes(a: Box, b: Box, mode: str) -> np.ndarray:
    """Returns [2, 2, 5]: the IoU's derivatives by `a` and `b`, then bounds on their terms."""
    radius = math.hypot(*a[2:4]) + math.hypot(*b[2:4])
    if not _have_area(a, b) or math.dist(a[:2], b[:2]) > radius / 2:
        return np.zeros((2, 2, 5))
    iou, areas = polygon_iou(a, b, mode), np.array([[0, 0, box[3], box[2], 0] for box in (a, b)])
    shared = np.stack([_area_slopes(a, b), _area_slopes(b, a)])
    if mode == "iou":
        whole, whole_slopes = (a[2] * a[3] + b[2] * b[3]) / (1 + iou), areas - shared
    else:
        whole, whole_slopes = a[2] * a[3], areas * [[1], [0]]
    sizes = np.tile([radius] * 4 + [math.radians(radius**2)], (2, 1))
    return np.stack([shared - iou * whole_slopes, sizes]) / whole


def _corners(box: Box, origin: complex) -> list[complex]:
    x, y, width, height, degrees = box
    angle = math.radians(math.fmod(degrees, 360))
    turn = complex(math.cos(angle), -math.sin(angle))  # y points down
    signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
    return [complex(x, y) - origin + turn * complex(i * width, j * height) / 2 for i, j in signs]


def _sides(ring: list[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(ring, ring[1:] + ring[:1], strict=True)


def _cross(a: complex, b: complex) -> float:
    return a.real * b.imag - a.imag * b.real


def _oracle(
    boxes1: np.ndarray, boxes2: np.ndarray, paired: bool = False, mode: str = "iou", part: int = 0
) -> Expected:
    rows, columns = (list(map(tuple, boxes.tolist())) for boxes in (boxes1, boxes2))
    shape = (len(rows),) if paired else (len(rows), len(columns))
    places = [(index[0], index[-1]) for index in np.ndindex(shape)]

    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        first, second = np.zeros(boxes1.shape), np.zeros(boxes2.shape)
        for (i, j), weight in zip(places, (abs(grad) if part else grad).flat, strict=True):
            slopes = float(weight) * pair_slopes(rows[i], columns[j], mode)[part]
            first[i] += slopes[0]
            second[j] += slopes[1]
        pairs = (first, boxes1), (second, boxes2)
        return [slopes for slopes, boxes in pairs if boxes.dtype.kind == "f"]

    ious = np.array([polygon_iou(rows[i], columns[j], mode) for i, j in places])
    return [ious.reshape(shape)], pull_back


def rotated_boxes(
    count: int, extent: float, sides: tuple[float, float] = (10, 120), seed: int = 0
) -> Tensor:
    """Returns random boxes at any angle, on a square image."""
    low, high = [0, 0, sides[0], sides[0], -180], [extent, extent, sides[1], sides[1], 180]
    return torch.from_numpy(np.random.default_rng(seed).uniform(low, high, (count, 5))).float()


def near_pairs(count: int, extent: float = 1024) -> tuple[Tensor, Tensor]:
    """Returns predictions and their nearby targets, as a loss would receive them."""
    targets = rotated_boxes(count, extent, sides=(20, 120))
    return targets + normal(count, 5).clamp(-3, 3) * torch.tensor([8, 8, 5, 5, 20]), targets


def thin_boxes(count: int, aspect: float, degrees: float, seed: int = 0) -> Tensor:
    """Returns boxes along one line, which overlap although they are only 100 / `aspect` thick."""
    along, across, turn = np.random.default_rng(seed).uniform(-1, 1, (3, count))
    centres = (40 * along + 40j * across / aspect) * np.exp(-1j * np.radians(degrees))
    sizes = np.full(count, 100), np.full(count, 100 / aspect)
    columns = centres.real, centres.imag, *sizes, degrees + 30 * turn / aspect
    return torch.from_numpy(np.stack(columns, 1)).float()


WITHOUT_AREA = torch.tensor(
    [
        [5, 5, 4, 2, 10],
        *([5, 5, *sides, 10] for sides in ((0, 2), (4, -2), (-4, -2), (inf, 2), (4, nan))),
        *([nan, 5, 4, 2, 10], [5, inf, 4, 2, 10], [5, 5, 4, 2, inf], [5, 5, 4, 2, nan]),
    ]
)


def _samples() -> Iterator[Call]:
    a, b = rotated_boxes(19, 200), rotated_boxes(35, 200, seed=1)
    for dtype in FLOATS:
        yield Call(name_of(dtype), a.to(dtype), b.to(dtype))
    yield Call("integer and float16", a.int(), b.half())
    yield Call("columns of a table", a.repeat(1, 2)[::2, 5:], b.t().contiguous().t())
    yield Call("no rows", a[:0], b)
    yield Call("no columns", a, b[:0])
    yield Call("one column", b, a[:1])
    box = torch.tensor([5, 5, 4, 2, 0.0])
    yield Call("3 against 200 copies", box.repeat(3, 1), box.repeat(200, 1))
    yield Call("turned by 180", a, a + torch.tensor([0, 0, 0, 0, 180]))
    yield Call(
        "swapped and turned by 90", a, a[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, 90])
    )
    whole = (rotated_boxes(30, 4, (1, 5)) / torch.tensor([1, 1, 1, 1, 45])).round()
    whole[:, 4] *= 45
    yield Call("whole numbers at multiples of 45", whole, whole)
    for degrees in (0, 33.3, 45, -110):
        thin = thin_boxes(8, 3e4, degrees)
        yield Call(f"thin at {degrees}", thin, torch.cat([thin, a[:2]]))
    far = a + torch.tensor([3e7, -1e6, 0, 0, 36000])
    yield Call("far away", far, far)
    for scale in (1e-12, 1e12):
        scaled = a * torch.tensor([scale] * 4 + [1])
        yield Call(f"scaled by {scale}", scaled, scaled)
    yield Call("without area", WITHOUT_AREA, WITHOUT_AREA)
    yield Call("iof", a, b, mode="iof")
    yield Call("paired", *near_pairs(37), paired=True)
    yield Call("paired iof of whole numbers", whole, whole.flip(0), paired=True, mode="iof")
    yield Call("paired without area", WITHOUT_AREA, WITHOUT_AREA[:1].expand(10, 5), paired=True)
    yield Call("no pairs", a[:0], b[:0], paired=True)


def _bad_calls() -> Iterator[BadCall]:
    boxes = normal(3, 5)
    yield BadCall(Call("4 columns", normal(3, 4), boxes), ValueError, r"boxes1 .*got \[3, 4\]")
    yield BadCall(Call("a lone box", boxes, boxes[0]), ValueError, r"boxes2 .*\[M, 5\], got \[5\]")
    yield BadCall(Call("bool", boxes, boxes > 0), TypeError, "boxes2 .*got torch.bool")
    yield BadCall(Call("a list", boxes, [[0, 0, 1, 1, 0]]), TypeError, "boxes2 .*got list")
    unequal = Call("unequal pairs", boxes, boxes[:2], paired=True)
    yield BadCall(unequal, ValueError, r"boxes2 .*\[3, 5\], got \[2, 5\]")
    yield BadCall(Call("giou", boxes, boxes, mode="giou"), ValueError, "mode .*got 'giou'")
    yield BadCall(Call("no mode", boxes, boxes, mode=None), TypeError, "mode .*got None")
    yield BadCall(Call("paired in words", boxes, boxes, paired="no"), TypeError, "paired .*'no'")


def _examples() -> Iterator[Call]:
    yield Call("7 x 3", rotated_boxes(7, 100), rotated_boxes(3, 100, seed=1))
    # These boxes are far from kinks, and from parallel edges, where float32 cannot hold a second
    # derivative.
    predicted = torch.tensor([[0, 0, 40, 30, 10], [3, -3, 36, 32, -12], [-3, 4, 28, 40, 3.0]])
    targets = torch.tensor([[6, 3, 36, 34, -15], [-3, 3, 40, 26, 11], [0, 0, 38, 30, 25.0]])
    yield Call("paired iof", predicted, targets, paired=True, mode="iof")


def _workloads() -> Iterator[Call]:
    for rows, columns in ((100, 100), (1000, 1000), (20, 100_000), (100_000, 20)):
        boxes = rotated_boxes(rows, 1024), rotated_boxes(columns, 1024, seed=1)
        yield Call(f"{rows} x {columns}", *boxes)
    for count in (2000, 100_000):
        yield Call(f"{count} pairs", *near_pairs(count), paired=True)


BOX_IOU_ROTATED = Row(
    ascend_ops.box_iou_rotated,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    differentiable=2,
    examples=_examples,
    magnitudes=functools.partial(_oracle, part=1),
    workloads=_workloads,
)
