"""MMCV's operators on the points in 3-D boxes. In these boxes, z is the bottom face."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import ascend_ops
from ascend_ops.library import as_int, as_ints
from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import check_shape, require
from ascend_ops.patches.mmcv._devices import sort_keys
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.patches.mmcv._picking import first_true, pick

_MAX = 0  # MMCV's number for that mode of pooling


def _points_in_boxes(op: str, points: Tensor, boxes: Tensor, first: bool = False) -> Tensor:
    check_shape(op, "points", points, ["B", "P", 3])
    check_shape(op, "boxes", boxes, [len(points), "M", 7])
    points, boxes = widened(points.detach()), widened(boxes.detach())
    dtype = torch.promote_types(points.dtype, boxes.dtype)
    centred = torch.cat([boxes[..., :2], boxes[..., 2:3] + boxes[..., 5:6] / 2, boxes[..., 3:]], -1)
    return ascend_ops.points_in_boxes(points.to(dtype), centred.to(dtype), first=first)


@replaces("points_in_boxes", "points_in_boxes_part")
def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    return _points_in_boxes("points_in_boxes_part", points, boxes, first=True).int()


@replaces("points_in_boxes", "points_in_boxes_all", "points_in_boxes_cpu")
def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return _points_in_boxes("points_in_boxes_all", points, boxes).int()


@replaces("roiaware_pool3d", "RoIAwarePool3dFunction")
def _roiaware_pool3d(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    out_size: int | Sequence[int],
    max_pts_per_voxel: int,
    mode: int,
) -> Tensor:
    """Pools the first points in each bin of each box, and returns [boxes, x, y, z, C]."""
    op = "RoIAwarePool3d"
    bins = as_ints(op, "out_size", out_size)
    bins = bins * 3 if len(bins) == 1 else bins
    require(
        len(bins) == 3 and min(bins) > 0,
        lambda: f"{op}: out_size must be one or three positive sizes, got {out_size}",
    )
    check_shape(op, "pts_feature", pts_feature, [len(pts), "C"])
    point, box = _points_in_boxes(op, pts[None], rois[None])[0].nonzero().unbind(1)
    boxes = widened(rois.detach()).index_select(0, box)
    x, y, z = (pts.detach().index_select(0, point) - boxes[:, :3]).unbind(1)
    length, width, height, yaw = boxes[:, 3:].unbind(1)
    cos, sin = yaw.cos(), yaw.sin()
    offsets = x * cos + y * sin + length / 2, y * cos - x * sin + width / 2, z
    keys, groups = box, len(rois) * math.prod(bins)
    for offset, side, count in zip(offsets, (length, width, height), bins, strict=True):
        keys = keys * count + (offset / (side / count)).long().clamp(0, count - 1)
    keys, order = sort_keys(keys, groups)
    # MMCV uses the first slot of each bin for the count.
    room = min(max(max_pts_per_voxel - 1, 0), len(keys))
    is_late = keys == torch.cat([keys.new_full([room], -1), keys])[: len(keys)]
    rows = pts_feature.index_select(0, point.index_select(0, order))
    keys = keys.masked_fill(is_late, -1)
    pooled = ascend_ops.scatter_rows(rows, keys, groups, "max" if mode == _MAX else "mean")
    return pooled.view(len(rois), *bins, pts_feature.shape[1])


@replaces("roipoint_pool3d", "RoIPointPool3dFunction")
def _roipoint_pool3d(
    points: Tensor, point_features: Tensor, boxes3d: Tensor, num_sampled_points: int = 512
) -> tuple[Tensor, Tensor]:
    """Returns the first points of each box with their features, and a flag for each empty box.

    A box with too few points repeats them in a cycle.
    """
    op = "RoIPointPool3d"
    num_sampled_points = as_int(op, "num_sampled_points", num_sampled_points)
    require(
        num_sampled_points > 0,
        lambda: f"{op}: num_sampled_points must be positive, got {num_sampled_points}",
    )
    found = first_true(_points_in_boxes(op, points, boxes3d).mT, num_sampled_points)
    check_shape(op, "point_features", point_features, [*points.shape[:2], "C"])
    counts = (found < points.shape[1]).sum(2, keepdim=True, dtype=torch.int32)
    turns = torch.arange(num_sampled_points, dtype=torch.int32, device=found.device)
    found = found.gather(2, (turns % counts.clamp(min=1)).long())
    dtype = torch.promote_types(points.dtype, point_features.dtype)
    # An empty box selects the extra last row, which is zero.
    rows = F.pad(torch.cat([points.to(dtype), point_features.to(dtype)], 2), (0, 0, 0, 1))
    return pick(op, rows.mT, found).permute(0, 2, 3, 1).contiguous(), (counts[..., 0] == 0).int()
