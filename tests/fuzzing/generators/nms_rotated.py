import contextlib

from fuzzing.generators.box_iou_rotated import rotated
from fuzzing.generators.nms import nms

import ascend_ops


def nms_rotated(draw):
    upright, scores, idxs, threshold, limit = nms(draw)
    return rotated(draw, len(upright)), scores, idxs, threshold, limit


def settle_nms_rotated(boxes, scores, idxs, threshold, limit):
    """The reference rounds otherwise, so a pair on the threshold could go either way."""
    with contextlib.suppress(ValueError, TypeError):  # from spoiled boxes
        ious = ascend_ops.box_iou_rotated(boxes, boxes)
        while ((ious - threshold).abs() < 2e-6).any():
            threshold += 1.1e-5
    return boxes, scores, idxs, threshold, limit
