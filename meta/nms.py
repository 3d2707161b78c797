"""The shape rule of nms and batched_nms."""

import math

import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS, INTEGERS, REALS, check_device, check_dtype, check_shape


def nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float) -> Tensor:
    """Room for every index. How many are kept depends on the data, so kernels shorten it."""
    op = "nms" if idxs is None else "batched_nms"
    check_dtype(op, "boxes", boxes, REALS)
    check_shape(op, "boxes", boxes, ("N", 4))
    count = boxes.shape[0]
    for name, tensor, dtypes in (("scores", scores, FLOATS), ("idxs", idxs, INTEGERS + FLOATS)):
        if tensor is not None:
            check_dtype(op, name, tensor, dtypes)
            check_shape(op, name, tensor, (count,))
            check_device(op, name, tensor, "boxes", boxes)
    if math.isnan(iou_threshold):
        raise ValueError(f"{op}: iou_threshold must be a number, got {iou_threshold}")
    return boxes.new_empty(count, dtype=torch.int64)
