"""The shape rule of box_iou_rotated."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import REALS, check_device, check_dtype, check_shape


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """[N, M], in float64 if either argument is, and else in float32."""
    op = "box_iou_rotated"
    for name, boxes, count in (("boxes1", boxes1, "N"), ("boxes2", boxes2, "M")):
        check_dtype(op, name, boxes, REALS)
        check_shape(op, name, boxes, (count, 5))
    check_device(op, "boxes2", boxes2, "boxes1", boxes1)
    dtype = torch.float64 if torch.float64 in (boxes1.dtype, boxes2.dtype) else torch.float32
    return boxes1.new_empty(boxes1.shape[0], boxes2.shape[0], dtype=dtype)
