"""multiclass_nms: a detector's last step, from scores for each class to padded detections."""

import math
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import (
    Operator,
    as_float,
    as_int,
    check_tensor,
    cpu,
    fx_node,
    has_proxy,
    widened,
)
from ascend_ops.library.private import register_namedtuple
from ascend_ops.nms import PADDED_NMS
from ascend_ops.nms import reference as nms_reference
from ascend_ops.shared.gathering import gather
from ascend_ops.shared.nms import as_more_images, passing_rows


class Detections(NamedTuple):
    """The detections of each image, by descending score, padded to the same length M."""

    boxes: Tensor  # [B, M, 4], padded with 0
    scores: Tensor  # [B, M], padded with 0
    labels: Tensor  # [B, M] indices along C, padded with -1
    indices: Tensor  # [B, M] indices along N, padded with -1
    count: Tensor  # type: ignore[assignment]  # [B]; this field hides tuple.count


# torch.export can save a program that returns Detections only if the type has a name.
register_namedtuple(Detections, serialized_type_name="ascend_ops.Detections")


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
    """Runs NMS for each image and class, and returns the best detections of each image.

    Each pair of a box and a class is a candidate, and the class is its category in
    :func:`batched_nms`. Equal scores are ordered by box index and then by class. No result size
    depends on the data. Gradients flow through the returned boxes and scores as they do through
    indexing.

    Args:
        boxes (Tensor[B, N, 4] or Tensor[B, N, C, 4]): rows of (x1, y1, x2, y2), either shared by
            all classes or given for each class.
        scores (Tensor[B, N, C]): the score of each box for each class, of any float dtype.
        iou_threshold: a candidate is dropped if its IoU with a kept box of its class is above this
            value. It is usually between 0 and 1.
        max_output: the number of detections that each image is cut or padded to.
        score_threshold: only pairs for which ``scores > score_threshold`` take part.
        max_class_candidates: after ``score_threshold``, keeps at most this many of the best
            candidates of each class.
        max_candidates: after ``max_class_candidates``, keeps at most this many of the best
            candidates of each image.

    Returns:
        A :class:`Detections` tuple of boxes, scores, labels, indices and count. Each image is
        padded to ``max_output`` detections, and ``count`` says how many are valid.
    """
    arguments = boxes, scores, iou_threshold, max_output
    if has_proxy(*arguments, score_threshold, max_candidates, max_class_candidates):
        cuts = {"max_candidates": max_candidates, "max_class_candidates": max_class_candidates}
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
        _as_cut("max_candidates", max_candidates),
        _as_cut("max_class_candidates", max_class_candidates),
    )
    return Detections(*results)


def _as_cut(name: str, count: SupportsIndex | None) -> int | None:
    return None if count is None else as_int("multiclass_nms", name, count, symbolic=True)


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
    """Returns the boxes and scores of the detections."""

    def rows_of(table: Tensor, places: Tensor) -> Tensor:
        wide = table if table.is_floating_point() else table.long()  # gather lacks some integers
        zeros = wide.new_zeros(table.shape[0], 1, *table.shape[2:])
        return gather(torch.cat([zeros, wide], 1), 1, places).to(table.dtype)

    of_boxes, of_scores = _places(boxes.dim(), scores.shape[2], labels, indices)
    return rows_of(boxes.flatten(1, -2), of_boxes), rows_of(scores.flatten(1), of_scores)


def _places(box_dims: int, classes: int, labels: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the 1-based positions of each detection's box and score in its image.

    Padding has position 0.
    """
    pairs = (indices * classes + labels + 1).clamp(min=0)
    rows = indices + 1 if box_dims == 3 else pairs
    return rows[..., None].expand(-1, -1, 4), pairs


def _save(results: tuple[Tensor, ...], boxes: Tensor, scores: Tensor) -> dict[str, Any]:
    shapes = {"box_shape": list(boxes.shape), "score_shape": list(scores.shape)}
    return shapes | {"labels": results[2], "indices": results[3]}


def _backward(
    grads: tuple[Tensor | None, ...],
    needs_grad: tuple[bool, bool],
    box_shape: list[int],
    score_shape: list[int],
    labels: Tensor,
    indices: Tensor,
) -> tuple[Tensor | None, ...]:
    def spread(grad: Tensor, places: Tensor, shape: list[int]) -> Tensor:
        # Several classes may keep one box. Sum their gradients in at least float32.
        wide, tail = widened(grad), grad.shape[2:]
        zeros = wide.new_zeros(shape[0], 1 + math.prod(shape[1 : len(shape) - len(tail)]), *tail)
        return zeros.scatter_add(1, places, wide)[:, 1:].reshape(shape).to(grad.dtype)

    places = _places(len(box_shape), score_shape[2], labels, indices)
    parts = zip(grads[:2], needs_grad, places, (box_shape, score_shape), strict=True)
    return tuple(
        spread(grad, at, shape) if grad is not None and need else None
        for grad, need, at, shape in parts
    )


def _jvp(tangents: tuple[Tensor, Tensor], results: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
    boxes, scores = _looked_up(*tangents, results[2], results[3])
    return boxes if boxes.is_floating_point() else None, scores, None, None, None


MULTICLASS_NMS = Operator(
    "ascend_ops::multiclass_nms(Tensor boxes, Tensor scores, float iou_threshold,"
    " SymInt max_output, float? score_threshold, SymInt? max_candidates,"
    " SymInt? max_class_candidates) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    meta.multiclass_nms,
    reference,
    refuses=PADDED_NMS.refuses,
)
MULTICLASS_NMS.derivatives(["boxes", "scores"], backward=_backward, jvp=_jvp, save=_save)


@MULTICLASS_NMS.vmap
def _vmap(
    size: int, batched: set[str], boxes: Tensor, scores: Tensor, **settings: Any
) -> tuple[Tensor, ...]:
    named = {"boxes": boxes, "scores": scores}
    tensors = [t if name in batched else t.expand(size, *t.shape) for name, t in named.items()]
    return as_more_images(MULTICLASS_NMS.fast_call, size, tensors, *settings.values())


@MULTICLASS_NMS.cpu_kernel
def _on_cpu(
    out: tuple[Tensor, ...],
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,  # unused, but naming every argument avoids the cost of an adapter
    score_threshold: float | None,
    max_candidates: int | None,
    max_class_candidates: int | None,
) -> None:
    corners = widened(boxes)
    kept = out[0] if corners is boxes else torch.empty_like(out[0], dtype=corners.dtype)
    settings = iou_threshold, score_threshold, max_candidates, max_class_candidates
    cpu.run_interruptibly(cpu.kernels.multiclass_nms, kept, *out[1:], corners, scores, *settings)
    if kept is not out[0]:  # float32 would round large integers
        is_exact = boxes.is_floating_point()
        out[0].copy_(kept if is_exact else _looked_up(boxes, scores, *out[2:4])[0])
