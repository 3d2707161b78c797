"""The fused route of multiclass_nms. It runs the padded_nms kernels on (box, class) pairs."""

import math

import torch
from torch import Tensor

from ascend_ops.multiclass_nms import MULTICLASS_NMS
from ascend_ops.npu.fused.launch import DTYPES, fused_route
from ascend_ops.npu.fused.padded_nms import (
    Source,
    declines,
    dense_floats,
    image_sets,
    sort_keys,
    suppress,
)


@fused_route(MULTICLASS_NMS, DTYPES, lambda scores: declines(scores, math.prod(scores.shape[1:])))
def _fused(
    out: tuple[Tensor, ...],
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None,
    max_candidates: int | None,
    max_class_candidates: int | None,
) -> None:
    if 0 in (scores.numel(), max_output, max_candidates, max_class_candidates):
        for result, padding in zip(out, (0, 0, -1, -1, 0), strict=True):
            result.fill_(padding)
        return
    labels, indices, counts = out[2:]
    floats = [
        r if r.dtype is torch.float32 else torch.empty_like(r, dtype=torch.float32) for r in out[:2]
    ]
    classes = scores.shape[2]
    words = torch.arange(classes, dtype=torch.int32, device=scores.device).view(torch.float32)
    for some in image_sets(boxes, scores):
        values = dense_floats(scores[some])
        keys, order = _sorted_pairs(
            sort_keys(values, scores.dtype, score_threshold), max_class_candidates
        )
        categories = words[:, None].expand(len(order), -1, -1)
        source = Source(
            order, dense_floats(boxes[some]), categories, classes if boxes.dim() == 3 else 1
        )
        details = (
            labels[some],
            floats[0][some],
            floats[1][some],
            values,
            values[0].numel(),
        )
        keys = keys[:, :max_candidates]
        suppress(indices[some], counts[some], source, keys, iou_threshold, score_threshold, details)
    for result, wide in zip(out[:2], floats, strict=True):
        if wide is not result:
            result.copy_(wide)


def _sorted_pairs(keys: Tensor, most: int | None) -> tuple[Tensor, Tensor]:
    """Returns each image's keys in descending order, and the indices of their (box, class) pairs.

    Only the `most` best pairs of each class are included.
    """
    _, rows, classes = keys.shape
    if most is None or most >= rows:
        return keys.flatten(1).sort(descending=True, stable=True)
    best = keys.sort(dim=1, descending=True, stable=True).indices[:, :most]
    # Equal keys must reach the last sort in the order of their pairs. The pairs are sorted as
    # floats, because integers sort on the AI CPU.
    labels = torch.arange(classes, dtype=torch.float32, device=keys.device)
    pairs = labels.add(best.float(), alpha=classes).flatten(1).sort().values.long()
    keys, places = keys.flatten(1).gather(1, pairs).sort(descending=True, stable=True)
    return keys, pairs.gather(1, places)
