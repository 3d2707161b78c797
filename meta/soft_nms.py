"""The shape rule of soft_nms."""

import torch
from torch import Tensor

from ascend_ops.meta.nms import check_suppression, empty_indices

METHODS = ("linear", "gaussian")
_FLOAT32 = torch.finfo(torch.float32)


def soft_nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, method: str, sigma: float, min_score: float
) -> tuple[Tensor, Tensor]:
    """Returns room for every index and score. Kernels shorten both to the boxes that are kept."""
    op = "soft_nms"
    check_suppression(op, 4, boxes, scores, None, iou_threshold, None)
    if method not in METHODS:
        raise ValueError(f"{op}: method must be 'linear' or 'gaussian', got {method!r}")
    if method == "gaussian" and not _FLOAT32.tiny <= sigma <= _FLOAT32.max:
        raise ValueError(f"{op}: sigma must be positive and finite in float32, got {sigma}")
    if not abs(min_score) <= _FLOAT32.max:
        raise ValueError(f"{op}: min_score must be finite in float32, got {min_score}")
    return empty_indices(boxes, None), scores.new_empty(scores.shape)
