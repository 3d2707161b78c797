"""MMCV's overlaps of axis-aligned, rotated and 3-D boxes."""

import math
from typing import Literal

import torch
from torch import Tensor

import ascend_ops
from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import check_shape
from ascend_ops.patches.mmcv._patch import replaces

Mode = Literal["iou", "iof"]


def in_degrees(boxes: Tensor, clockwise: bool) -> Tensor:
    """Converts the angle in the last column from MMCV's radians to counter-clockwise degrees."""
    boxes = widened(boxes)
    degrees = boxes[..., -1:] * ((-180 if clockwise else 180) / math.pi)
    return torch.cat([boxes[..., :-1], degrees], -1)


def as_rows(op: str, name: str, boxes: Tensor, width: int) -> Tensor:
    """Returns `boxes` as [N, width], widened and detached, for an operator without a gradient.

    As in MMCV, a tensor with no rows may have any shape.
    """
    if boxes.dim() > 0 and boxes.shape[0] == 0:
        boxes = boxes.new_empty(0, width)
    check_shape(op, name, boxes, ["N", width])
    return widened(boxes.detach())


def check_mode(op: str, mode: str) -> None:
    if mode not in ("iou", "iof"):
        raise ValueError(f"{op}: mode must be 'iou' or 'iof', got {mode!r}")


@replaces("bbox", "bbox_overlaps")
def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, offset: int = 0
) -> Tensor:
    op = "bbox_overlaps"
    check_mode(op, mode)
    if offset not in (0, 1):
        raise ValueError(f"{op}: offset must be 0 or 1, got {offset!r}")
    first, second = as_rows(op, "bboxes1", bboxes1, 4), as_rows(op, "bboxes2", bboxes2, 4)
    if aligned:
        check_shape(op, "bboxes2", second, first.shape)
    else:
        first = first[:, None]

    def area(sides: Tensor) -> Tensor:
        return sides[..., 0] * sides[..., 1]

    low, high = first[..., :2].maximum(second[:, :2]), first[..., 2:].minimum(second[:, 2:])
    shared = area((high - low + offset).clamp(min=0))
    whole = area(first[..., 2:] - first[..., :2] + offset)
    if mode == "iou":
        whole = whole + area(second[:, 2:] - second[:, :2] + offset) - shared
    return like(shared / whole.clamp(min=offset), bboxes1)


def like(overlaps: Tensor, boxes: Tensor) -> Tensor:
    return overlaps.to(boxes.dtype) if boxes.is_floating_point() else overlaps


@replaces("box_iou_rotated", "box_iou_rotated")
def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: Mode = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    first = in_degrees(as_rows("box_iou_rotated", "bboxes1", bboxes1, 5), clockwise)
    second = in_degrees(as_rows("box_iou_rotated", "bboxes2", bboxes2, 5), clockwise)
    return like(ascend_ops.box_iou_rotated(first, second, paired=aligned, mode=mode), bboxes1)


@replaces("diff_iou_rotated", "diff_iou_rotated_2d")
def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    check_shape("diff_iou_rotated_2d", "box1", box1, ["B", "N", 5])
    check_shape("diff_iou_rotated_2d", "box2", box2, box1.shape)
    # Return a copy: the caller may change it in place, and our backward needs the original.
    return _paired(box1, box2, "iou").to(torch.promote_types(box1.dtype, box2.dtype), copy=True)


@replaces("diff_iou_rotated", "diff_iou_rotated_3d")
def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """Returns the IoU of each pair of boxes. A box is a centre, three sizes and the yaw."""
    check_shape("diff_iou_rotated_3d", "box3d1", box3d1, ["B", "N", 7])
    check_shape("diff_iou_rotated_3d", "box3d2", box3d2, box3d1.shape)
    first, second = widened(box3d1), widened(box3d2)
    area = _paired(footprints(first), footprints(second), "iof") * first[..., 3] * first[..., 4]
    shared, union = _volumes(first, second, area)
    return (shared / union).to(torch.promote_types(box3d1.dtype, box3d2.dtype))


@replaces("iou3d", "boxes_overlap_bev")
def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Returns the intersection areas of 3-D boxes, seen from above."""
    first, second = _rows_3d("boxes_overlap_bev", boxes_a, boxes_b)
    return like(shared_areas(footprints(first), footprints(second)), boxes_a)


@replaces("iou3d", "boxes_iou3d")
def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    first, second = _rows_3d("boxes_iou3d", boxes_a, boxes_b)
    shared, union = _volumes(first[:, None], second, boxes_overlap_bev(first, second))
    return like(shared / union.clamp(min=1e-6), boxes_a)


def _rows_3d(op: str, boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    return as_rows(op, "boxes_a", boxes_a, 7), as_rows(op, "boxes_b", boxes_b, 7)


def footprints(boxes: Tensor) -> Tensor:
    """Returns 3-D boxes as rotated 2-D boxes, seen from above. MMCV calls their yaw clockwise."""
    return torch.cat([boxes[..., :2], boxes[..., 3:5], boxes[..., 6:]], -1)


def shared_areas(first: Tensor, second: Tensor, clockwise: bool = True) -> Tensor:
    return box_iou_rotated(first, second, "iof", False, clockwise) * first[:, 2:3] * first[:, 3:4]


def _volumes(first: Tensor, second: Tensor, shared_area: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the volumes of the intersection and of the union."""
    top1, top2 = (b[..., 2] + b[..., 5] / 2 for b in (first, second))
    bottom1, bottom2 = (b[..., 2] - b[..., 5] / 2 for b in (first, second))
    volume1, volume2 = (b[..., 3] * b[..., 4] * b[..., 5] for b in (first, second))
    shared = shared_area * (top1.minimum(top2) - bottom1.maximum(bottom2)).clamp(min=0)
    return shared, volume1 + volume2 - shared


def _paired(boxes1: Tensor, boxes2: Tensor, mode: Mode) -> Tensor:
    first, second = (in_degrees(boxes.flatten(0, 1), True) for boxes in (boxes1, boxes2))
    return ascend_ops.box_iou_rotated(first, second, paired=True, mode=mode).view(boxes1.shape[:2])
