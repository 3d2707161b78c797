"""The shape rule of points_in_boxes."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import REALS, check_device, check_dtype, check_shape, exceeds

MAX_BOXES = 2**24  # float32 represents every box index exactly


def points_in_boxes(points: Tensor, boxes: Tensor, first: bool = False) -> Tensor:
    """Returns contiguous bool [B, P, M], or with `first` int64 [B, P]."""
    op = "points_in_boxes"
    check_dtype(op, "points", points, REALS)
    check_shape(op, "points", points, ("B", "P", 3))
    check_dtype(op, "boxes", boxes, REALS)
    check_shape(op, "boxes", boxes, (points.shape[0], "M", 7))
    check_device(op, "boxes", boxes, "points", points)
    count = boxes.shape[1]
    if exceeds(count, MAX_BOXES):
        raise ValueError(f"{op}: boxes must hold at most {MAX_BOXES} for a cloud, got {count}")
    if first:
        return points.new_empty(points.shape[:2], dtype=torch.int64)
    return points.new_empty((*points.shape[:2], count), dtype=torch.bool)
