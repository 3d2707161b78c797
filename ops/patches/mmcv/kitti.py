"""The overlaps for MMDetection3D's KITTI metric. The originals need Numba and CUDA."""

import sys

import numpy as np
import torch

from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.patches.mmcv.iou import Mode, box_iou_rotated, shared_areas

_METRIC = "mmdet3d.evaluation.functional.kitti_utils.eval"
# Values of `criterion`, which selects the divisor of the intersection area.
_OF_UNION, _OF_QUERY, _OF_BOX, _AREA = -1, 0, 1, 2


@replaces(_METRIC, "bev_box_overlap")
def bev_box_overlap(boxes: np.ndarray, qboxes: np.ndarray, criterion: int = -1) -> np.ndarray:
    first, second = (torch.from_numpy(rows.astype(np.float32)) for rows in (boxes, qboxes))
    if criterion == _OF_QUERY:
        return box_iou_rotated(second, first, "iof", clockwise=False).T.contiguous().numpy()
    if criterion in (_OF_UNION, _OF_BOX):
        mode: Mode = "iou" if criterion == _OF_UNION else "iof"
        return box_iou_rotated(first, second, mode, clockwise=False).numpy()
    return shared_areas(first, second, clockwise=False).numpy()


@replaces(_METRIC, "d3_box_overlap")
def d3_box_overlap(boxes: np.ndarray, qboxes: np.ndarray, criterion: int = -1) -> np.ndarray:
    from_above = [0, 2, 3, 5, 6]  # the camera's y points down
    overlaps = bev_box_overlap(boxes[:, from_above], qboxes[:, from_above], _AREA)
    sys.modules[_METRIC].d3_box_overlap_kernel(boxes, qboxes, overlaps, criterion)
    return overlaps
