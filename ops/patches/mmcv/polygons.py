"""MMCV's operators on quadrilaterals and on sets of nine points, which RepPoints predicts."""

import itertools

import torch
from torch import Tensor

from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import check_shape
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.patches.mmcv._polygons import (
    cross,
    edges,
    hull_corners,
    overlaps,
    shared_area,
    signed_area,
    take,
)
from ascend_ops.patches.mmcv.iou import as_rows, check_mode, like

_BOXES_AT_ONCE = 256


def _points(op: str, name: str, rows: Tensor, count: int) -> Tensor:
    return as_rows(op, name, rows, 2 * count).unflatten(1, (count, 2))


@replaces("box_iou_quadri", "box_iou_quadri")
def box_iou_quadri(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False
) -> Tensor:
    op = "box_iou_quadri"
    check_mode(op, mode)
    first, second = _points(op, "bboxes1", bboxes1, 4), _points(op, "bboxes2", bboxes2, 4)
    if aligned:
        check_shape(op, "bboxes2", second.flatten(1), [len(first), 8])
    return like(overlaps(first, second, mode, aligned), bboxes1)


@replaces("nms", "nms_quadri")
def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Runs NMS on the host. Ignores `labels`, as MMCV's kernels do."""
    if dets.shape[0] == 0:
        return dets, None
    check_shape("nms_quadri", "scores", scores, dets.shape[:1])
    boxes = _points("nms_quadri", "dets", dets, 4).cpu()
    left, kept = scores.cpu().argsort(descending=True, stable=True), []
    while len(left):
        best = left[:_BOXES_AT_ONCE]
        suppresses = (overlaps(boxes[best], boxes[left]) > iou_threshold).numpy()
        is_left = suppresses[0] | True
        for row, index in enumerate(best.tolist()):
            if is_left[row]:
                kept.append(index)
                is_left &= ~suppresses[row]
        left = left[len(best) :][is_left[len(best) :]]
    indices = torch.tensor(kept, device=dets.device)
    return torch.cat([dets[indices], scores[indices, None]], 1), indices


@replaces("convex_iou", "convex_iou")
def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    """Returns the IoU of each point set's convex hull with each quadrilateral."""
    points = _points("convex_iou", "pointsets", pointsets, 9)
    quadrilaterals = _points("convex_iou", "polygons", polygons, 4)
    return like(overlaps(take(points, hull_corners(points)), quadrilaterals), pointsets)


@replaces("convex_iou", "convex_giou")
def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the GIoU of each point set's hull with its convex quadrilateral, and the gradient.

    The gradient is with respect to the points.
    """
    points = _points("convex_giou", "pointsets", pointsets, 9)
    target = _points("convex_giou", "polygons", polygons, 4)
    check_shape("convex_giou", "polygons", target.flatten(1), [len(points), 8])
    both = torch.cat([points, target], 1)
    inner, outer = hull_corners(points), hull_corners(both)
    hull, cover = take(points, inner), take(both, outer)

    def column(values: Tensor) -> Tensor:
        return values[:, None, None]

    shared, whole = column(shared_area(hull, target)), column(signed_area(cover))
    union = column(signed_area(hull) + signed_area(target).abs()) - shared
    by_shared = _area_gradient(points, inner, *_parts_within(hull, target))
    by_union = _area_gradient(points, inner) - by_shared
    by_whole = _area_gradient(both, outer)[:, :9]
    giou = shared / union - 1 + union / whole
    gradient = (by_shared - shared / union * by_union) / union
    gradient = gradient + (by_union - union / whole * by_whole) / whole
    return like(giou.flatten(), pointsets), like(gradient.flatten(1), pointsets)


def _parts_within(polygons: Tensor, convex: Tensor) -> tuple[Tensor, Tensor]:
    """Returns where each edge's part inside `convex` begins and ends, as fractions of the edge."""
    sides = (edges(convex) * signed_area(convex).sign()[:, None, None])[:, None]
    depth = cross(sides, polygons[:, :, None] - convex[:, None])
    gain = cross(sides, edges(polygons)[:, :, None])
    begin = torch.where(gain > 0, -depth / gain, 0).amax(2, keepdim=True).clamp(0, 1)
    end = torch.where(gain < 0, -depth / gain, 1).masked_fill((gain == 0) & (depth < 0), 0)
    return begin, end.amin(2, keepdim=True).clamp(max=1).maximum(begin)


def _area_gradient(
    points: Tensor, corners: Tensor, begin: Tensor | float = 0.0, end: Tensor | float = 1.0
) -> Tensor:
    """Returns the gradient of an area with respect to the points.

    The area is bounded by the part of each hull edge from `begin` to `end`.
    """
    along = edges(take(points, corners))
    outward = torch.stack([along[..., 1], -along[..., 0]], -1)
    far = (end**2 - begin**2) / 2
    by_corner = outward * (end - begin - far) + (outward * far).roll(1, 1)
    return torch.zeros_like(points).scatter_add(1, corners[..., None].expand_as(points), by_corner)


@replaces("min_area_polygons", "min_area_polygons")
def min_area_polygons(pointsets: Tensor) -> Tensor:
    """Returns the smallest rectangle around each point set.

    One side of that rectangle passes through two of the points, so all pairs are tried.
    """
    points = _points("min_area_polygons", "pointsets", pointsets, 9)
    origin = points[:, :1]
    points = points - origin
    dx, dy = torch.cat([points[:, i:] - points[:, :-i] for i in range(1, 9)], 1).unbind(2)
    # Rotate each direction by a multiple of 90 degrees, into [0, 90).
    swaps = (dx * dy < 0) | (dx == 0)
    cos, sin = torch.where(swaps, dy, dx).abs(), torch.where(swaps, dx, dy).abs()
    cos = cos.masked_fill(cos == 0, 1)
    axis = (torch.stack([cos, sin], 2) / (cos * cos + sin * sin).sqrt()[..., None])[:, :, None]
    u, v = (axis * points[:, None]).sum(3), cross(axis, points[:, None])
    bounds = torch.stack([u.amin(2), v.amin(2), u.amax(2), v.amax(2), *axis[:, :, 0].unbind(2)], 2)
    best = ((bounds[..., 2] - bounds[..., 0]) * (bounds[..., 3] - bounds[..., 1])).argmin(1)
    u0, v0, u1, v1, cos, sin = bounds.gather(1, best.view(-1, 1, 1).expand(-1, 1, 6)).unbind(2)
    u, v = torch.cat([u1, u0, u0, u1], 1), torch.cat([v0, v0, v1, v1], 1)
    corners = torch.stack([u * cos - v * sin, u * sin + v * cos], 2) + origin
    return like(corners.flatten(1), pointsets)


@replaces("points_in_polygons", "points_in_polygons")
def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """Returns 1 where a ray from the point towards +x crosses an odd number of edges.

    As in MMCV, counting stops at the first edge that the point lies on.
    """
    x, y = as_rows("points_in_polygons", "points", points, 2)[:, None].unbind(2)
    corners = _points("points_in_polygons", "polygons", polygons, 4).permute(1, 2, 0)
    inside = ended = x.new_zeros(len(points), len(polygons), dtype=torch.bool)
    for (x1, y1), (x0, y0) in itertools.pairwise([corners[-1], *corners]):
        spans = (y0 < y) != (y1 < y)
        crossing = x0 + (y - y0) * (x1 - x0) / (y1 - y0)
        at_corner = ((x == x0) & (y == y0)) | ((x == x1) & (y == y1))
        ended = ended | at_corner | (spans & (crossing == x))
        inside = inside != (spans & (crossing > x) & ~ended)
    return inside.float()


@replaces("chamfer_distance", "chamfer_distance", "ChamferDistanceFunction")
def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the squared distance and index of each point's nearest point in the other set."""
    check_shape("chamfer_distance", "xyz1", xyz1, ["B", "N", 2])
    check_shape("chamfer_distance", "xyz2", xyz2, [len(xyz1), "M", 2])
    first, second = widened(xyz1), widened(xyz2)
    squares = (first.detach()[:, :, None] - second.detach()[:, None]).square().sum(3)
    nearest1, nearest2 = squares.argmin(2), squares.argmin(1)
    distance1 = (first - take(second, nearest1)).square().sum(2)
    distance2 = (second - take(first, nearest2)).square().sum(2)
    return distance1.to(xyz1.dtype), distance2.to(xyz2.dtype), nearest1.int(), nearest2.int()
