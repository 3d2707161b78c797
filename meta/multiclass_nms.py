"""The shape rule of multiclass_nms."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS, REALS, check_device, check_dtype, check_shape
from ascend_ops.meta.nms import check_limit, check_padding, check_threshold


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None,
    max_candidates: int | None,
    max_class_candidates: int | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns `max_output` boxes, scores, labels and indices for each image, and the counts."""
    op = "multiclass_nms"
    check_dtype(op, "boxes", boxes, REALS)
    check_dtype(op, "scores", scores, FLOATS)
    check_shape(op, "scores", scores, ("B", "N", "C"))
    check_shape(op, "boxes", boxes, (*scores.shape[: 3 if boxes.dim() > 3 else 2], 4))
    check_device(op, "scores", scores, "boxes", boxes)
    check_threshold(op, "iou_threshold", iou_threshold)
    check_limit(op, "max_output", max_output)
    check_limit(op, "max_candidates", max_candidates)
    check_limit(op, "max_class_candidates", max_class_candidates)
    check_padding(op, max_output, score_threshold)
    size = scores.shape[0], max_output
    return (
        boxes.new_empty((*size, 4)),
        scores.new_empty(size),
        scores.new_empty(size, dtype=torch.int64),
        scores.new_empty(size, dtype=torch.int64),
        scores.new_empty(size[:1], dtype=torch.int64),
    )
