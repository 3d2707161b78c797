"""MMCV's non-maximum suppression (NMS) of axis-aligned, rotated and 3-D boxes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import check_shape
from ascend_ops.patches.mmcv._devices import onto
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.patches.mmcv.iou import as_rows, bbox_overlaps, footprints, in_degrees

_NAIVE, _LINEAR = 0, 1  # MMCV's numbers for the methods of soft_nms


@replaces("nms", "NMSop")
def _kept(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
    idxs: Tensor | None = None,
) -> Tensor:
    if score_threshold > 0:
        rows = (scores > score_threshold).nonzero()[:, 0]
        idxs = None if idxs is None else idxs[rows]
        return rows[_kept(boxes[rows], scores[rows], iou_threshold, offset, 0, max_num, idxs)]
    boxes, limit = _with_offset(boxes, offset), max_num if max_num > 0 else None
    if idxs is None:
        return ascend_ops.nms(boxes, scores, iou_threshold, max_output=limit)
    return ascend_ops.batched_nms(boxes, scores, idxs, iou_threshold, max_output=limit)


def _with_offset(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes the pixel at (x2, y2)."""
    if offset not in (0, 1):
        raise ValueError(f"nms: offset must be 0 or 1, got {offset!r}")
    return torch.cat([widened(boxes[:, :2]), widened(boxes[:, 2:]) + 1], 1) if offset else boxes


def _with_scores(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes[kept], scores[kept, None]], 1), kept


@replaces("nms", "nms_rotated")
def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Ignores `labels`, as MMCV's kernels do."""
    if dets.shape[0] == 0:
        return dets, None
    check_shape("nms_rotated", "dets", dets, ["N", 5])
    kept = ascend_ops.nms_rotated(in_degrees(dets, clockwise), scores, iou_threshold)
    return _with_scores(dets, scores, kept)


@replaces("iou3d", "nms3d")
def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Runs NMS on the boxes as seen from above."""
    return _kept_rotated(
        footprints(as_rows("nms3d", "boxes", boxes, 7)), scores, None, iou_threshold
    )


@replaces("iou3d", "nms3d_normal")
def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Runs NMS on the boxes as seen from above, as if every yaw were 0."""
    boxes = as_rows("nms3d_normal", "boxes", boxes, 7)
    centres, halves = boxes[:, :2], boxes[:, 3:5] / 2
    return _kept(torch.cat([centres - halves, centres + halves], 1), scores, iou_threshold)


@replaces("nms", "batched_nms", wraps=True)
def batched_nms(
    theirs: Callable[..., tuple[Tensor, Tensor]],
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor]:
    """Runs NMS for all classes in one call.

    MMCV either shifts the classes apart, which rounds the coordinates, or loops over the classes.
    """
    if nms_cfg is None:
        return theirs(boxes, scores, idxs, nms_cfg, class_agnostic)
    options = dict(nms_cfg)
    kind = options.pop("type", "nms")
    # Pure Python configs give the function itself, not its name.
    if getattr(kind, "__module__", None) == "mmcv.ops.nms":
        kind = kind.__name__
    agnostic = options.pop("class_agnostic", class_agnostic)
    # With many boxes, MMCV loops over the classes even if `class_agnostic` is set.
    is_split = boxes.shape[0] >= options.pop("split_thr", 10000)
    classes = idxs.to(boxes.device) if is_split or not agnostic else None
    if kind == "nms" and "iou_thr" not in options:  # an old name, for which MMCV warns
        kept = _kept(boxes, scores, idxs=classes, **options)
    elif kind == "nms_rotated" and "iou_threshold" in options:
        kept = _kept_rotated(boxes, scores, classes, **options)
    else:
        # MMCV shifts the classes apart, which would ruin 16-bit coordinates.
        dets, kept = theirs(widened(boxes), scores, idxs, nms_cfg, class_agnostic)
        return dets.to(torch.promote_types(boxes.dtype, scores.dtype)), kept
    return _with_scores(boxes, scores, kept)


def _kept_rotated(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    clockwise: bool = True,
    max_num: int = -1,
) -> Tensor:
    boxes, limit = in_degrees(boxes, clockwise), max_num if max_num > 0 else None
    return ascend_ops.nms_rotated(boxes, scores, iou_threshold, idxs, max_output=limit)


@replaces("nms", "SoftNMSop")
def _soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> tuple[Tensor, Tensor]:
    grown = _with_offset(boxes, offset)
    if method == _NAIVE:
        kept, final = _zero_the_overlapping(grown, scores, iou_threshold, min_score)
    else:
        name = "linear" if method == _LINEAR else "gaussian"
        kept, final = ascend_ops.soft_nms(
            grown, scores, iou_threshold, method=name, sigma=sigma, min_score=min_score
        )
    return torch.cat([boxes[kept], final[:, None]], 1).detach(), kept


def _zero_the_overlapping(
    boxes: Tensor, scores: Tensor, iou_threshold: float, min_score: float
) -> tuple[Tensor, Tensor]:
    just_below = np.nextafter(np.float32(iou_threshold), np.float32(-np.inf))
    kept = ascend_ops.nms(boxes, scores, float(just_below))
    kept = torch.cat([kept[:1], kept[1:][scores[kept[1:]] >= min_score]])
    if min_score > 0:
        return kept, scores[kept]
    zeroed = torch.ones_like(scores, dtype=torch.bool).index_fill(0, kept, False).nonzero()[:, 0]
    return torch.cat([kept, zeroed]), torch.cat([scores[kept], scores.new_zeros(len(zeroed))])


@replaces("nms", "nms_match")
def nms_match(dets: Tensor | np.ndarray, iou_threshold: float) -> list[Any]:
    """Returns a group for each kept box: its index, then the indices of the boxes it suppresses."""
    if len(dets) == 0:
        return []
    rows = dets.detach().cpu() if isinstance(dets, Tensor) else torch.tensor(dets.copy())
    if rows.dim() != 2 or rows.shape[1] != 5:  # MMCV's callers catch AssertionError
        raise AssertionError(f"nms_match: dets must have shape [N, 5], got {list(rows.shape)}")
    boxes, left = widened(rows[:, :4]), rows[:, 4].argsort(descending=True, stable=True)
    groups = []
    while len(left):
        joins = bbox_overlaps(boxes[left[:1]], boxes[left])[0] >= iou_threshold
        joins[0] = True
        groups.append(left[joins])
        left = left[~joins]
    if not isinstance(dets, Tensor):
        return [group.numpy() for group in groups]
    return list(onto(dets, torch.cat(groups)).split([len(group) for group in groups]))
