"""ONNX's NonMaxSuppression as one operator, which loaded modules call.

It loops over the classes to stop each at its limit. As an operator, the loop stays out of compiled
graphs, which would otherwise unroll it and serve one number of images and classes only.
"""

import numpy as np
import torch
from torch import Tensor

from ascend_ops.nms import batched_nms, nms

NAME = "ascend_ops_onnx::non_max_suppression"
torch.library.define(
    NAME,
    "(Tensor boxes, Tensor scores, Tensor limit, Tensor iou_threshold, Tensor? score_threshold,"
    " int center_point_box) -> Tensor",
)


@torch.library.register_fake(NAME)
def _fake(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), 3, dtype=torch.int64)


def _select(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor | None,
    center_point_box: int,
) -> Tensor:
    """Rows of (image, class, box): by image, then by class, then by falling score."""
    most, overlap = max(int(limit), 0), float(iou_threshold)
    images, classes, count = scores.shape
    corners = _corners(_on_host(boxes), center_point_box)
    table = _on_host(scores).reshape(images * classes, count)  # a row for each image and class
    passed = np.full(table.shape, most > 0)
    if most and score_threshold is not None:
        passed = table > float(score_threshold)

    # A crowded row gets a call of its own, which stops at the limit. The others cannot reach it,
    # and share one call. Candidates are positions in the flattened table.
    selected, uncrowded = [], [np.empty(0, np.int64)]
    for row in np.flatnonzero(passed.any(1)):
        box = np.flatnonzero(passed[row])
        if len(box) <= most:
            uncrowded.append(row * count + box)
            continue
        given = corners[row // classes], table[row]
        if len(box) < count:
            given = given[0].take(box, 0), given[1].take(box)
        kept = nms(torch.from_numpy(given[0]), torch.from_numpy(given[1]), overlap, max_output=most)
        selected.append(row * count + box[kept.numpy()])
    candidates = np.concatenate(uncrowded)
    rows, box = np.divmod(candidates, count)
    shared = map(torch.from_numpy, (corners[rows // classes, box], table[rows, box], rows))
    selected.append(candidates[batched_nms(*shared, overlap).numpy()])

    rows, box = np.divmod(np.concatenate(selected), count)
    result = np.stack([*np.divmod(rows, classes), box], axis=1)[rows.argsort(kind="stable")]
    return torch.from_numpy(result).to(boxes.device)


def _on_host(values: Tensor) -> np.ndarray:
    return values.detach().cpu().to(torch.promote_types(values.dtype, torch.float32)).numpy()


def _corners(boxes: np.ndarray, center_point_box: int) -> np.ndarray:
    first, second = torch.from_numpy(boxes).transpose(1, 2).contiguous().chunk(2, dim=1)
    if center_point_box:
        sides = first - second / 2, first + second / 2
    else:  # any two opposite corners
        sides = first.minimum(second), first.maximum(second)
    return torch.cat(sides, dim=1).transpose(1, 2).contiguous().numpy()


torch.library.impl(NAME, "default", _select)
