"""ONNX's NonMaxSuppression as one operator, which loaded modules call.

The node loops over images, and over sizes that depend on the data. Inside an operator, these loops
stay out of compiled graphs, so one graph works for any number of images and classes.
"""

from typing import SupportsFloat, SupportsInt

import torch
from torch import Tensor

from ascend_ops.library import cpu, widened
from ascend_ops.meta.nms import check_threshold

NAME = "ascend_ops_onnx::non_max_suppression"

torch.library.define(
    NAME,
    "(Tensor boxes, Tensor scores, Tensor limit, Tensor iou_threshold, Tensor? score_threshold,"
    " int center_point_box) -> Tensor",
)


@torch.library.register_fake(NAME)
def _fake(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), 3, dtype=torch.int64)


def select(
    boxes: Tensor,
    scores: Tensor,
    limit: SupportsInt,
    iou_threshold: SupportsFloat,
    score_threshold: SupportsFloat | None,
    center_point_box: int,
) -> Tensor:
    """Returns rows of (image, class, box), by image, then by class, then by descending score."""
    min_score = None if score_threshold is None else float(score_threshold)
    threshold = float(iou_threshold)
    check_threshold("NonMaxSuppression", "iou_threshold", threshold)
    check_threshold("NonMaxSuppression", "score_threshold", min_score)
    tensors = widened(boxes.cpu()), widened(scores.cpu())
    settings = int(limit), threshold, min_score, bool(center_point_box)
    rows = cpu.run_interruptibly(cpu.kernels.non_max_suppression, *tensors, *settings)
    return rows if boxes.is_cpu else rows.to(boxes.device)


torch.library.impl(NAME, "default", select)
