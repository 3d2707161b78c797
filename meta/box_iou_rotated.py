"""The shape rules of box_iou_rotated and its gradient."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import REALS, check_device, check_dtype, check_shape

MODES = "iou", "iof"
DIVISORS = "union", "boxes", "others"


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, paired: bool = False, mode: str = "iou"
) -> Tensor:
    """Returns [N, M], or [N] if paired. It is float64 if either argument is, or else float32."""
    op = "box_iou_rotated"
    if mode not in MODES:
        raise ValueError(f"{op}: mode must be 'iou' or 'iof', got {mode!r}")
    shape, dtype = _checked(op, ("boxes1", "boxes2"), boxes1, boxes2, paired)
    return boxes1.new_empty(shape, dtype=dtype)


def box_iou_rotated_backward(
    grad: Tensor, ious: Tensor, boxes: Tensor, others: Tensor, paired: bool, divisor: str
) -> Tensor:
    """Returns the gradient [N, 5] of `boxes`, in the dtype of `ious`."""
    op = "box_iou_rotated_backward"
    if divisor not in DIVISORS:
        raise ValueError(f"{op}: divisor must be one of {DIVISORS}, got {divisor!r}")
    shape, dtype = _checked(op, ("boxes", "others"), boxes, others, paired)
    for name, tensor in ("grad", grad), ("ious", ious):
        check_dtype(op, name, tensor, (dtype,))
        check_shape(op, name, tensor, shape)
        check_device(op, name, tensor, "boxes", boxes)
    return ious.new_empty(boxes.shape)


def _checked(
    op: str, names: tuple[str, str], first: Tensor, second: Tensor, paired: bool
) -> tuple[tuple[int, ...], torch.dtype]:
    """Checks the boxes, and returns the shape and dtype of the IoUs."""
    check_dtype(op, names[0], first, REALS)
    check_shape(op, names[0], first, ("N", 5))
    check_dtype(op, names[1], second, REALS)
    rows = first.shape[0]
    check_shape(op, names[1], second, (rows if paired else "M", 5))
    check_device(op, names[1], second, names[0], first)
    dtype = torch.float64 if torch.float64 in (first.dtype, second.dtype) else torch.float32
    return (rows,) if paired else (rows, second.shape[0]), dtype
