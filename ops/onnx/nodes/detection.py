"""MaxRoiPool, RoiAlign and NonMaxSuppression, implemented with this package's operators."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

import ascend_ops
from ascend_ops.library.shortcut import can_skip_dispatcher
from ascend_ops.meta.checks import known
from ascend_ops.onnx.nodes.roi_align_max import roi_align_max
from ascend_ops.onnx.signature import Constraint, Converter, Flag, NoGradTensor, Number
from ascend_ops.onnx.suppression import select

Scale = Annotated[float, Constraint("finite and positive", lambda scale: 0 < scale < math.inf)]
Bins = Annotated[int, Constraint("positive", lambda bins: bins > 0)]
PooledShape = Annotated[
    Sequence[int],
    Constraint("two positive integers", lambda sizes: len(sizes) == 2 and min(sizes) > 0),
]


def max_roi_pool(
    x: Tensor, rois: NoGradTensor, *, pooled_shape: PooledShape, spatial_scale: Scale = 1.0
) -> Tensor:
    return ascend_ops.roi_pool(x, rois, (pooled_shape[0], pooled_shape[1]), spatial_scale)


def roi_align(
    x: Tensor,
    rois: NoGradTensor,
    batch_indices: NoGradTensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: Bins = 1,
    output_width: Bins = 1,
    sampling_ratio: Annotated[int, Constraint("0 or more", lambda ratio: ratio >= 0)] = 0,
    spatial_scale: Scale = 1.0,
    opset: int,
) -> Tensor:
    # Opset 16 added the attribute, with a default that differs from the earlier behaviour.
    aligned = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    dtype = torch.promote_types(rois.dtype, torch.float32)  # 16 bits would round image indices
    boxes = torch.cat([batch_indices[:, None].to(dtype), rois.to(dtype)], dim=1)
    pool = ascend_ops.roi_align if mode == "avg" else roi_align_max
    return pool(x, boxes, (output_height, output_width), spatial_scale, sampling_ratio, aligned)


def non_max_suppression(
    boxes: NoGradTensor,
    scores: NoGradTensor,
    max_output_boxes_per_class: Number = None,
    iou_threshold: Number = None,
    score_threshold: Number = None,
    *,
    center_point_box: Flag = 0,
) -> Tensor:
    of_boxes, of_scores = boxes.shape, scores.shape
    if (
        not len(of_boxes) == len(of_scores) == 3
        or known(of_boxes[0] != of_scores[0])
        or known(of_boxes[1] != of_scores[2])
        or of_boxes[2] != 4
    ):
        raise ValueError(
            "NonMaxSuppression: boxes must be [images, boxes, 4] and scores "
            f"[images, classes, boxes], got {list(of_boxes)} and {list(of_scores)}"
        )

    limit = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class
    threshold = 0.0 if iou_threshold is None else iou_threshold
    if can_skip_dispatcher(boxes) and type(scores) is Tensor and not boxes.is_meta:
        return select(boxes, scores, limit, threshold, score_threshold, center_point_box)

    def on_host(number: Any, dtype: torch.dtype) -> Tensor | None:
        return None if number is None else torch.ones((), dtype=dtype, device="cpu") * number

    return torch.ops.ascend_ops_onnx.non_max_suppression(
        boxes,
        scores,
        on_host(limit, torch.int64),
        on_host(threshold, torch.float32),
        on_host(score_threshold, torch.float32),
        center_point_box,
    )


CONVERTERS: dict[str, Converter] = {
    "MaxRoiPool": max_roi_pool,
    "NonMaxSuppression": non_max_suppression,
    "RoiAlign": roi_align,
}
