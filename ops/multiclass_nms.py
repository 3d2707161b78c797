"""multiclass_nms: a detector's last step, from scores for each class to padded detections."""

from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator, as_float, as_int, check_tensor, fx_node, has_proxy, widened
from ascend_ops.nms import PADDED_NMS
from ascend_ops.nms import reference as nms_reference
from ascend_ops.shared.nms import passing_rows


class Detections(NamedTuple):
    """Each image's detections by falling score, padded to the same length M."""

    boxes: Tensor  # [B, M, 4], padded with 0
    scores: Tensor  # [B, M], padded with 0
    labels: Tensor  # [B, M] indices along C, padded with -1
    indices: Tensor  # [B, M] indices along N, padded with -1
    count: Tensor  # type: ignore[assignment]  # [B]; it hides tuple.count


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: SupportsFloat,
    max_output: SupportsIndex,
    *,
    score_threshold: SupportsFloat | None = None,
    max_candidates: SupportsIndex | None = None,
    max_class_candidates: SupportsIndex | None = None,
) -> Detections:
    """:func:`batched_nms` by class over each image's pairs of a box and a class.

    Equal scores go by box and then by class. No size depends on the data. The returned boxes and
    scores pass their gradients on as indexing does.

    Args:
        boxes (Tensor[B, N, 4] or Tensor[B, N, C, 4]): (x1, y1, x2, y2), shared or by class.
        scores (Tensor[B, N, C]): of any float dtype.
        iou_threshold: usually between 0 and 1.
        max_output: the number of detections that each image is cut or padded to.
        score_threshold: only pairs for which ``scores > score_threshold`` take part.
        max_class_candidates: of those, only this many of each class's best take part.
        max_candidates: of those in turn, only this many of each image's best take part.
    """
    cuts = {"max_candidates": max_candidates, "max_class_candidates": max_class_candidates}
    arguments = boxes, scores, iou_threshold, max_output
    if has_proxy(*arguments, score_threshold, *cuts.values()):
        return fx_node(multiclass_nms, *arguments, score_threshold=score_threshold, **cuts)
    op = "multiclass_nms"
    check_tensor(op, "boxes", boxes)
    check_tensor(op, "scores", scores)
    results = MULTICLASS_NMS.fast_call(
        boxes,
        scores,
        as_float(op, "iou_threshold", iou_threshold),
        as_int(op, "max_output", max_output, symbolic=True),
        None if score_threshold is None else as_float(op, "score_threshold", score_threshold),
        *[n if n is None else as_int(op, name, n, symbolic=True) for name, n in cuts.items()],
    )
    return Detections(*results)


def reference(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None,
    max_candidates: int | None,
    max_class_candidates: int | None,
) -> tuple[Tensor, ...]:
    images, _, classes = scores.shape
    labels, indices = scores.new_full((2, images, max_output), -1, dtype=torch.int64)
    for image, (corners, table) in enumerate(zip(widened(boxes), scores.flatten(1), strict=True)):
        pairs = passing_rows(table, score_threshold)
        if max_class_candidates is not None:
            ranks = scores[image].argsort(dim=0, descending=True, stable=True).argsort(dim=0)
            if score_threshold is not None:  # NaN ranks first, but does not pass
                ranks = ranks - scores[image].isnan().sum(0)
            pairs = pairs[ranks.flatten()[pairs] < max_class_candidates]
        pairs = pairs[table[pairs].argsort(descending=True, stable=True)[:max_candidates]]
        rows, columns = pairs // classes, pairs % classes
        candidates = corners[rows] if boxes.dim() == 3 else corners[rows, columns]
        kept = nms_reference(candidates, table[pairs], columns, iou_threshold, max_output)
        indices[image, : len(kept)], labels[image, : len(kept)] = rows[kept], columns[kept]
    return *_looked_up(boxes, scores, labels, indices), labels, indices, (indices >= 0).sum(1)


def _looked_up(
    boxes: Tensor, scores: Tensor, labels: Tensor, indices: Tensor
) -> tuple[Tensor, Tensor]:
    """The detections' boxes and scores. Padding reads a row of zeros, put before the others."""
    pairs = (indices * scores.shape[2] + labels).clamp(min=-1)
    chosen = _rows_of(boxes.flatten(1, -2), indices if boxes.dim() == 3 else pairs)
    return chosen, _rows_of(scores.flatten(1), pairs)


def _rows_of(table: Tensor, rows: Tensor) -> Tensor:
    # A box that several classes keep adds up their gradients, which 16 bits would round.
    wide = widened(table) if table.is_floating_point() else table.long()
    wide = torch.cat([wide.new_zeros(table.shape[0], 1, *table.shape[2:]), wide], 1)
    starts = torch.arange(table.shape[0], device=table.device)[:, None] * wide.shape[1] + 1
    # Not gather: in torch_npu, its backward silently has no forward derivative.
    found = wide.flatten(0, 1).index_select(0, (starts + rows).flatten())
    return found.view(*rows.shape, *table.shape[2:]).to(table.dtype)


def _differentiable(boxes: Tensor, scores: Tensor, **settings: Any) -> tuple[Tensor, ...]:
    *_, labels, indices, count = MULTICLASS_NMS.op(boxes.detach(), scores.detach(), **settings)
    return *_looked_up(boxes, scores, labels, indices), labels, indices, count


MULTICLASS_NMS = Operator(
    "ascend_ops::multiclass_nms(Tensor boxes, Tensor scores, float iou_threshold,"
    " SymInt max_output, float? score_threshold, SymInt? max_candidates,"
    " SymInt? max_class_candidates) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    meta.multiclass_nms,
    reference,
    refuses=PADDED_NMS.refuses,
)
MULTICLASS_NMS.differentiate_as(_differentiable)
