"""nms, batched_nms and padded_nms: drop boxes that overlap better ones."""

from typing import SupportsFloat, SupportsIndex

import numpy as np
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
from ascend_ops.shared.nms import (
    ARGUMENTS,
    as_int64,
    as_more_images,
    data_dependent_fake,
    greedy_nms,
    passing_rows,
    run_nms_kernel,
    schema_arguments,
)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: SupportsFloat,
    *,
    max_output: SupportsIndex | None = None,
) -> Tensor:
    """Performs non-maximum suppression (NMS), and returns the indices of the kept boxes.

    Boxes are visited by descending score. A box is kept unless its IoU with a kept box is above the
    threshold. IoU is computed in float32, or in float64 for float64 boxes. Equal scores keep their
    input order, and a NaN score counts as the highest.

    Args:
        boxes (Tensor[N, 4]): rows of (x1, y1, x2, y2), of any real dtype.
        scores (Tensor[N]): the score of each box, of any float dtype.
        iou_threshold: the IoU above which a box is dropped, usually between 0 and 1.
        max_output: if given, NMS stops when it has kept this many boxes.

    Returns:
        The int64 indices of the kept boxes, by descending score, on the device of ``boxes``.
    """
    if has_proxy(boxes, scores, iou_threshold, max_output):
        return fx_node(nms, boxes, scores, iou_threshold, max_output=max_output)
    return NMS.fast_call(*schema_arguments("nms", boxes, scores, None, iou_threshold, max_output))


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: SupportsFloat,
    *,
    max_output: SupportsIndex | None = None,
) -> Tensor:
    """Performs :func:`nms` within each category. Different categories never suppress each other.

    Args:
        boxes (Tensor[N, 4]): rows of (x1, y1, x2, y2), of any real dtype.
        scores (Tensor[N]): the score of each box, of any float dtype.
        idxs (Tensor[N]): the category of each box. Categories are only compared for equality.
        iou_threshold: the IoU above which a box is dropped, usually between 0 and 1.
        max_output: if given, NMS stops when it has kept this many boxes in total.

    Returns:
        The int64 indices of the kept boxes, by descending score, on the device of ``boxes``.
    """
    if has_proxy(boxes, scores, idxs, iou_threshold, max_output):
        return fx_node(batched_nms, boxes, scores, idxs, iou_threshold, max_output=max_output)
    check_tensor("batched_nms", "idxs", idxs)
    return NMS.fast_call(
        *schema_arguments("batched_nms", boxes, scores, idxs, iou_threshold, max_output)
    )


def padded_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: SupportsFloat,
    max_output: SupportsIndex,
    idxs: Tensor | None = None,
    *,
    score_threshold: SupportsFloat | None = None,
) -> tuple[Tensor, Tensor]:
    """Performs :func:`nms` with padded results, so that no size depends on the data.

    Args:
        boxes (Tensor[N, 4] or Tensor[B, N, 4]): rows of (x1, y1, x2, y2), for one image or a batch.
        scores (Tensor[N] or Tensor[B, N]): the score of each box.
        iou_threshold: the IoU above which a box is dropped, usually between 0 and 1.
        max_output: the number of indices that each image is cut or padded to.
        idxs (Tensor[N] or Tensor[B, N]): optional categories, as in :func:`batched_nms`. With shape
            [N], all images of a batch share them.
        score_threshold: only boxes for which ``scores > score_threshold`` take part.

    Returns:
        ``(indices, count)``, both int64. For each image, ``indices`` holds the first ``max_output``
        kept indices, padded with -1, and ``count`` says how many are valid.
    """
    if has_proxy(boxes, scores, iou_threshold, max_output, idxs, score_threshold):
        arguments = boxes, scores, iou_threshold, max_output, idxs
        return fx_node(padded_nms, *arguments, score_threshold=score_threshold)
    op = "padded_nms"
    limit = as_int(op, "max_output", max_output, symbolic=True)
    return PADDED_NMS.fast_call(
        *schema_arguments(op, boxes, scores, idxs, iou_threshold, limit),
        None if score_threshold is None else as_float(op, "score_threshold", score_threshold),
    )


def reference(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float, max_output: int | None
) -> Tensor:
    boxes = widened(boxes)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)

    def iou(a: Tensor, b: Tensor) -> Tensor:
        low = torch.maximum(boxes[a, None, :2], boxes[b, :2])
        high = torch.minimum(boxes[a, None, 2:], boxes[b, 2:])
        shared = (high - low).clamp(min=0).prod(2)
        return shared / (areas[a, None] + areas[b] - shared)

    return greedy_nms(iou, scores, idxs, iou_threshold, max_output)


def padded_reference(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None,
) -> tuple[Tensor, Tensor]:
    indices = scores.new_full((*scores.shape[:-1], max_output), -1, dtype=torch.int64)
    for image in np.ndindex(scores.shape[:-1]):
        rows = passing_rows(scores[image], score_threshold)
        categories = None if idxs is None else idxs.expand_as(scores)[image][rows]
        candidates = widened(boxes[image])[rows], scores[image][rows], categories
        kept = rows[reference(*candidates, iou_threshold, max_output)]
        indices[image][: len(kept)] = kept
    return indices, (indices >= 0).sum(-1)


NMS = Operator(
    f"ascend_ops::nms({ARGUMENTS}, SymInt? max_output=None) -> Tensor",
    meta.nms,
    reference,
    data_dependent_fake("nms", meta.nms),
    known_as=["nms", "batched_nms"],
    refuses={"torchair": "GE graph mode cannot hold a result whose size depends on the data"},
)
PADDED_NMS = Operator(
    f"ascend_ops::padded_nms({ARGUMENTS}, SymInt max_output, float? score_threshold=None)"
    " -> (Tensor, Tensor)",
    meta.padded_nms,
    padded_reference,
    refuses={"torchair": "no GE node is known to keep our order of equal scores"},
)
NMS.derivatives(of=[])
PADDED_NMS.derivatives(of=[])


@PADDED_NMS.vmap
def _padded_vmap(
    size: int,
    batched: set[str],
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None,
) -> tuple[Tensor, ...]:
    boxes = boxes if "boxes" in batched else boxes.expand(size, *boxes.shape)
    scores = scores.expand(boxes.shape[:-1])
    if idxs is not None:
        is_shared = "idxs" in batched and idxs.dim() < scores.dim()
        idxs = (idxs[:, None] if is_shared else idxs).expand_as(scores)
    settings = iou_threshold, max_output, score_threshold
    if scores.dim() == 2:
        return tuple(PADDED_NMS.fast_call(boxes, scores, idxs, *settings))
    return as_more_images(PADDED_NMS.fast_call, size, (boxes, scores, idxs), *settings)


@NMS.cpu_kernel
def _on_cpu(
    out: Tensor,
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
) -> None:
    out.resize_(run_nms_kernel(cpu.kernels.nms, out, boxes, scores, idxs, iou_threshold))


@PADDED_NMS.cpu_kernel
def _padded_on_cpu(
    out: tuple[Tensor, Tensor],
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
) -> None:
    indices, count = out
    if scores.dim() == 1:
        indices, count, boxes, scores = indices[None], count[None], boxes[None], scores[None]
    categories = None if idxs is None else as_int64(idxs).expand_as(scores)
    arguments = widened(boxes), scores, categories, iou_threshold, score_threshold
    cpu.run_interruptibly(cpu.kernels.padded_nms, indices, count, *arguments)
