"""nms and batched_nms: drop boxes that overlap better ones."""

from typing import SupportsFloat

import torch
from torch import Tensor

from ascend_ops import _cpu, meta
from ascend_ops._arguments import as_float, check_tensor
from ascend_ops._operator import Operator
from ascend_ops._precision import widened
from ascend_ops._transforms import register_no_derivative

_BLOCK = 256


def nms(boxes: Tensor, scores: Tensor, iou_threshold: SupportsFloat) -> Tensor:
    """Going down the scores, keep each box unless its IoU with a kept one is above the threshold.

    IoU is float32, or float64 for float64 boxes. Equal scores keep their input order, and a NaN
    score counts as the highest.

    Args:
        boxes (Tensor[N, 4]): rows of (x1, y1, x2, y2), of any real dtype.
        scores (Tensor[N]): of any float dtype.
        iou_threshold: usually between 0 and 1.

    Returns:
        The int64 indices kept, by falling score, on the device of ``boxes``.
    """
    return _call("nms", boxes, scores, None, iou_threshold)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: SupportsFloat
) -> Tensor:
    """:func:`nms` within each category: boxes with different ``idxs`` never suppress each other.

    Args:
        idxs (Tensor[N]): each box's category. Only equality matters.
    """
    check_tensor("batched_nms", "idxs", idxs)
    return _call("batched_nms", boxes, scores, idxs, iou_threshold)


def _call(
    op: str, boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: SupportsFloat
) -> Tensor:
    check_tensor(op, "boxes", boxes)
    check_tensor(op, "scores", scores)
    return NMS.op(boxes, scores, idxs, as_float(op, "iou_threshold", threshold))


def reference(boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float) -> Tensor:
    order = scores.sort(descending=True, stable=True).indices
    boxes = widened(boxes)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    categories = torch.zeros_like(order) if idxs is None else _as_int64(idxs)

    def overlaps(a: Tensor, b: Tensor) -> Tensor:
        low = torch.maximum(boxes[a, None, :2], boxes[b, :2])
        high = torch.minimum(boxes[a, None, 2:], boxes[b, 2:])
        shared = (high - low).clamp(min=0).prod(2)
        iou = shared / (areas[a, None] + areas[b] - shared)
        return (iou.double() > threshold) & (categories[a, None] == categories[b])

    kept = order[:0]
    for block in order.split(_BLOCK):  # a block at a time keeps memory linear
        block = block[~overlaps(kept, block).any(0)]
        suppresses = overlaps(block, block).triu(1)
        # Each round settles at least the next box, and the greedy answer is the only fixed point.
        stays = torch.ones_like(block, dtype=torch.bool)
        while not torch.equal(stays, settled := ~suppresses[stays].any(0)):
            stays = settled
        kept = torch.cat([kept, block[stays]])
    return kept


def _as_int64(idxs: Tensor) -> Tensor:
    """Integers that are equal where the categories are."""
    if idxs.is_floating_point():  # as in a column cut from a table of detections
        return (idxs.double() + 0.0).view(torch.int64)
    return idxs.long()


def _fake(boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float) -> Tensor:
    room = meta.nms(boxes, scores, idxs, threshold)
    if boxes.is_meta:
        raise ValueError(
            "nms: boxes must hold data, which sets the result's size, got a meta tensor"
        )
    return room.new_empty(torch.library.get_ctx().new_dynamic_size())


NMS = Operator(
    "nms(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold) -> Tensor",
    meta.nms,
    reference,
    _fake,
)


@NMS.cpu_kernel
def _on_cpu(
    out: Tensor, boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float
) -> None:
    categories = None if idxs is None else _as_int64(idxs)
    out.resize_(
        _cpu.kernels.nms.default(_cpu.width, out, widened(boxes), scores, categories, threshold)
    )


register_no_derivative(NMS)
