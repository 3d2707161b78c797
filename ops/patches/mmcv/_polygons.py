"""Computes areas of polygons with stock operators, whose output sizes do not depend on data.

Polygons are [..., corners, (x, y)]. A polygon may repeat a corner.
"""

import torch
from torch import Tensor

from ascend_ops.shared.gathering import gather

_PAIRS_AT_ONCE = 2**16


def cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def edges(polygons: Tensor) -> Tensor:
    return polygons.roll(-1, -2) - polygons


def signed_area(polygons: Tensor) -> Tensor:
    """Returns the area, which is positive if the corners run counter-clockwise (from x to y)."""
    return cross(polygons - polygons[..., :1, :], edges(polygons)).sum(-1) / 2


def take(points: Tensor, indices: Tensor) -> Tensor:
    return gather(points, -2, indices[..., None].expand(*indices.shape, 2))


def hull_corners(points: Tensor) -> Tensor:
    """Returns the indices of the convex hull's corners, counter-clockwise, padded with the first.

    A point is a corner if its ray to some other point has all remaining points on one side, and
    none behind it. Rounding matters only for a point that is nearly on an edge, and such a point
    does not change the area.
    """
    rays = points[..., None, :, :] - points[..., :, None, :]
    lengths = rays.abs().sum(-1)
    rays = rays / lengths.clamp(min=torch.finfo(points.dtype).tiny)[..., None]
    first, second = rays[..., :, None, :], rays[..., None, :, :]
    slack = 4 * torch.finfo(points.dtype).eps
    is_behind = first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1] < 0
    sides = cross(first, second)
    strays = (sides < -slack) | (is_behind & (sides <= slack))
    on_hull = (~strays.any(-1) & (lengths > 0)).any(-1)
    # `bearing` grows from -1 to 3 with the angle around the centre.
    x, y = (points - points.mean(-2, keepdim=True)).unbind(-1)
    slope = (y / (x.abs() + y.abs())).nan_to_num()
    bearing, order = torch.where(x < 0, 2 - slope, slope).masked_fill(~on_hull, 4).sort(stable=True)
    return torch.where(bearing < 4, order, order[..., :1])


def shared_area(first: Tensor, second: Tensor) -> Tensor:
    """Returns the intersection area of each pair of simple polygons.

    The overlap of two intervals is half of this difference: the distances from each start to the
    other's end, minus the distances from start to start and from end to end. Integrating along x
    gives an integral of |y1 - y2| for each pair of edges. Coincident edges need no special case.
    """
    origin = second[..., :1, :]
    polygons = (first - origin)[..., :, None, :], (second - origin)[..., None, :, :]
    starts, ends = polygons, (polygons[0].roll(-1, -3), polygons[1].roll(-1, -2))
    lefts = [start[..., 0].minimum(end[..., 0]) for start, end in zip(starts, ends, strict=True)]
    rights = [start[..., 0].maximum(end[..., 0]) for start, end in zip(starts, ends, strict=True)]
    left, right = torch.maximum(*lefts), torch.minimum(*rights)
    (run1, rise1), (run2, rise2) = ((e - s).unbind(-1) for s, e in zip(starts, ends, strict=True))

    def gap(x: Tensor) -> Tensor:
        y1 = starts[0][..., 1] + (x - starts[0][..., 0]) / run1 * rise1
        return y1 - starts[1][..., 1] - (x - starts[1][..., 0]) / run2 * rise2

    before, after = gap(left), gap(right)
    total = before.abs() + after.abs()
    mean_gap = torch.where(before * after < 0, (before**2 + after**2) / total, total) / 2
    integrals = torch.where(right > left, mean_gap * (right - left), 0)
    area = (integrals * run1.sign() * run2.sign()).sum((-2, -1)).abs() / 2
    return torch.where(_bounds_meet(first, second), area, 0)


def _bounds_meet(first: Tensor, second: Tensor) -> Tensor:
    return ((first.amin(-2) < second.amax(-2)) & (second.amin(-2) < first.amax(-2))).all(-1)


def overlaps(first: Tensor, second: Tensor, mode: str = "iou", paired: bool = False) -> Tensor:
    """Returns the overlaps [N, M], or [N] if `paired`. A polygon without area overlaps nothing."""
    area1, area2 = signed_area(first).abs(), signed_area(second).abs()
    if paired:
        shared = shared_area(first, second)
    else:
        area1, shared = area1[:, None], _all_shared_areas(first, second)
    shared = shared.minimum(area1).minimum(area2)
    return torch.where(shared > 0, shared / (area1 if mode == "iof" else area1 + area2 - shared), 0)


def _all_shared_areas(first: Tensor, second: Tensor) -> Tensor:
    if not first.is_cpu:
        parts = first.split(max(_PAIRS_AT_ONCE // max(len(second), 1), 1))
        return torch.cat([shared_area(part[:, None], second[None]) for part in parts])
    # The CPU can skip the pairs that are far apart, since `nonzero` needs no wait there.
    shared = first.new_zeros(len(first), len(second))
    for pairs in _bounds_meet(first[:, None], second).nonzero().split(_PAIRS_AT_ONCE):
        row, column = pairs.T
        shared[row, column] = shared_area(first[row], second[column])
    return shared
