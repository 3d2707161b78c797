"""MaxRoiPool, RoiAlign and NonMaxSuppression, on this package's operators."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

import ascend_ops
from ascend_ops.onnx.nodes.roi_align_max import roi_align_max
from ascend_ops.onnx.signature import Converter, Fixed, Flag, Must, Number

Scale = Annotated[float, Must("finite and positive", lambda scale: 0 < scale < math.inf)]
Bins = Annotated[int, Must("positive", lambda bins: bins > 0)]
PooledShape = Annotated[
    Sequence[int], Must("two positive integers", lambda sizes: len(sizes) == 2 and min(sizes) > 0)
]


def max_roi_pool(
    x: Tensor, rois: Fixed, *, pooled_shape: PooledShape, spatial_scale: Scale = 1.0
) -> Tensor:
    return ascend_ops.roi_pool(x, rois, (pooled_shape[0], pooled_shape[1]), spatial_scale)


def roi_align(
    x: Tensor,
    rois: Fixed,
    batch_indices: Fixed,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: Bins = 1,
    output_width: Bins = 1,
    sampling_ratio: Annotated[int, Must("0 or more", lambda ratio: ratio >= 0)] = 0,
    spatial_scale: Scale = 1.0,
    opset: int,
) -> Tensor:
    # Opset 16 brought the attribute, with a default that differs from the earlier behaviour.
    aligned = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    dtype = torch.promote_types(rois.dtype, torch.float32)  # 16 bits would round image indices
    boxes = torch.cat([batch_indices[:, None].to(dtype), rois.to(dtype)], dim=1)
    pool = ascend_ops.roi_align if mode == "avg" else roi_align_max
    return pool(x, boxes, (output_height, output_width), spatial_scale, sampling_ratio, aligned)


def non_max_suppression(
    boxes: Fixed,
    scores: Fixed,
    max_output_boxes_per_class: Number = None,
    iou_threshold: Number = None,
    score_threshold: Number = None,
    *,
    center_point_box: Flag = 0,
) -> Tensor:
    """Rows of (image, class, box): by image, then by class, then by falling score."""
    if (
        not boxes.dim() == scores.dim() == 3
        or guard_or_false(boxes.shape[0] != scores.shape[0])
        or guard_or_false(boxes.shape[1] != scores.shape[2])
        or boxes.shape[2] != 4
    ):
        raise ValueError(
            "NonMaxSuppression: boxes must be [images, boxes, 4] and scores "
            f"[images, classes, boxes], got {list(boxes.shape)} and {list(scores.shape)}"
        )
    if max_output_boxes_per_class is None:
        return torch.empty(0, 3, dtype=torch.int64, device=boxes.device)

    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        corners = torch.cat([first - second / 2, first + second / 2], dim=-1)
    else:  # any two opposite corners
        corners = torch.cat([first.minimum(second), first.maximum(second)], dim=-1)

    if score_threshold is None:
        candidates = torch.ones_like(scores, dtype=torch.bool).nonzero()
    else:
        candidates = (scores > score_threshold).nonzero()
    image, label, box = candidates.unbind(1)
    group = image * scores.shape[1] + label
    kept = ascend_ops.batched_nms(
        corners[image, box], scores[image, label, box], group, iou_threshold or 0.0
    )

    group, order = group[kept].sort(stable=True)
    place = torch.arange(group.shape[0], device=group.device) - torch.searchsorted(group, group)
    return candidates[kept[order][place < max_output_boxes_per_class]]


CONVERTERS: dict[str, Converter] = {
    "MaxRoiPool": max_roi_pool,
    "NonMaxSuppression": non_max_suppression,
    "RoiAlign": roi_align,
}
