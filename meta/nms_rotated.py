"""The shape rule of nms_rotated."""

from torch import Tensor

from ascend_ops.meta.nms import check_suppression, empty_indices


def nms_rotated(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float, max_output: int | None
) -> Tensor:
    """Returns room for the most indices that can be kept. Kernels shorten it to those kept."""
    check_suppression("nms_rotated", 5, boxes, scores, idxs, iou_threshold, max_output)
    return empty_indices(boxes, max_output)
