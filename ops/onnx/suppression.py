"""ONNX's NonMaxSuppression as one operator, which loaded modules call.

It loops over images, and over sizes that depend on the data. As an operator, those loops stay out
of compiled graphs, which then serve any number of images and classes.
"""

from typing import SupportsFloat, SupportsInt

import numpy as np
import torch
from torch import Tensor

from ascend_ops.library import widened
from ascend_ops.nms import padded_nms

NAME = "ascend_ops_onnx::non_max_suppression"
_FIRST_ROOM = 2**16  # indices of one image

torch.library.define(
    NAME,
    "(Tensor boxes, Tensor scores, Tensor limit, Tensor iou_threshold, Tensor? score_threshold,"
    " int center_point_box) -> Tensor",
)


@torch.library.register_fake(NAME)
def _fake(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), 3, dtype=torch.int64)


def select(
    boxes: Tensor,
    scores: Tensor,
    limit: SupportsInt,
    iou_threshold: SupportsFloat,
    score_threshold: SupportsFloat | None,
    center_point_box: int,
) -> Tensor:
    """Rows of (image, class, box): by image, then by class, then by falling score."""
    min_score = None if score_threshold is None else float(score_threshold)
    settings = max(int(limit), 0), float(iou_threshold), min_score
    corners, tables = _corners(_on_host(boxes), center_point_box), _on_host(scores)
    found = [np.empty((0, 3), np.int64)]
    for image in range(scores.shape[0]):
        kept = _kept_by_class(corners[image], tables[image], *settings)
        places = np.flatnonzero(kept >= 0)
        rows = np.empty((len(places), 3), np.int64)
        rows[:, 0], rows[:, 1], rows[:, 2] = image, places // kept.shape[1], kept.take(places)
        found.append(rows)
    return torch.from_numpy(np.concatenate(found)).to(boxes.device)


def _kept_by_class(
    corners: Tensor, scores: Tensor, limit: int, threshold: float, min_score: float | None
) -> np.ndarray:
    """Each class's indices, padded with -1. The classes are a batch that shares its boxes."""
    classes, count = scores.shape
    boxes, limit = corners.expand(classes, count, 4), min(limit, count)
    # Files often give a limit that no class comes near. Padding to it would be most of the work.
    room = max(_FIRST_ROOM // max(classes, 1), 256)
    while True:
        room = min(room, limit)
        kept, counts = padded_nms(boxes, scores, threshold, room, score_threshold=min_score)
        if room == limit or room not in counts.tolist():
            return kept.numpy()
        room *= 16


def _on_host(values: Tensor) -> Tensor:
    return widened(values.detach().cpu())


def _corners(boxes: Tensor, center_point_box: int) -> Tensor:
    values = boxes.numpy().ravel()
    rises = values[2:] >= values[:-2]
    if not center_point_box and rises[0::4].all() and rises[1::4].all():  # as nearly always
        return boxes
    first, second = boxes.mT.contiguous().chunk(2, dim=1)
    if center_point_box:
        sides = first - second / 2, first + second / 2
    else:  # any two opposite corners
        sides = first.minimum(second), first.maximum(second)
    return torch.cat(sides, dim=1).mT


torch.library.impl(NAME, "default", select)
