"""The shape rules of nms, batched_nms and padded_nms."""

import math

import torch
from torch import Tensor

from ascend_ops.meta.checks import (
    FLOATS,
    INTEGERS,
    REALS,
    check_device,
    check_dtype,
    check_shape,
    exceeds,
    require,
)

MAX_PADDED = 2**31 - 1


def nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float, max_output: int | None
) -> Tensor:
    """Returns room for the most indices that can be kept. Kernels shorten it to those kept."""
    op = "nms" if idxs is None else "batched_nms"
    check_suppression(op, 4, boxes, scores, idxs, iou_threshold, max_output)
    return empty_indices(boxes, max_output)


def empty_indices(boxes: Tensor, max_output: int | None) -> Tensor:
    room = boxes.shape[0] if max_output is None else torch.sym_min(boxes.shape[0], max_output)
    return boxes.new_empty(room, dtype=torch.int64)


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns [max_output] indices and a 0-d count. For a batch, both gain a first dimension B."""
    op = "padded_nms"
    check_suppression(op, 4, boxes, scores, idxs, iou_threshold, max_output, boxes.dim() > 2)
    check_padding(op, max_output, score_threshold)
    images = boxes.shape[:-2]
    return (
        boxes.new_empty((*images, max_output), dtype=torch.int64),
        boxes.new_empty(images, dtype=torch.int64),
    )


def check_suppression(
    op: str,
    columns: int,
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
    is_batch: bool = False,
) -> None:
    check_dtype(op, "boxes", boxes, REALS)
    check_shape(op, "boxes", boxes, ("B", "N", columns) if is_batch else ("N", columns))
    rows = tuple(boxes.shape)[:-1]
    check_dtype(op, "scores", scores, FLOATS)
    check_shape(op, "scores", scores, rows)
    check_device(op, "scores", scores, "boxes", boxes)
    if idxs is not None:
        check_dtype(op, "idxs", idxs, INTEGERS + FLOATS)
        check_shape(op, "idxs", idxs, rows[-1:] if idxs.dim() < 2 else rows)  # images may share it
        check_device(op, "idxs", idxs, "boxes", boxes)
    check_threshold(op, "iou_threshold", iou_threshold)
    check_limit(op, "max_output", max_output)


def check_padding(op: str, max_output: int, score_threshold: float | None) -> None:
    if exceeds(max_output, MAX_PADDED):
        raise ValueError(f"{op}: max_output must be under 2^31, got {max_output}")
    check_threshold(op, "score_threshold", score_threshold)


def check_threshold(op: str, name: str, threshold: float | None) -> None:
    if threshold is not None and math.isnan(threshold):
        raise ValueError(f"{op}: {name} must be a number, got {threshold}")


def check_limit(op: str, name: str, limit: int | None) -> None:
    if limit is not None:
        require(limit >= 0, lambda: f"{op}: {name} must be 0 or more, got {limit}")
