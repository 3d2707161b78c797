"""The fused route of nms_rotated."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import INTEGERS
from ascend_ops.nms_rotated import NMS_ROTATED
from ascend_ops.npu.fused.launch import DTYPES, fused_route
from ascend_ops.npu.fused.nms import Threshold, declines, fill_kept
from ascend_ops.shared.rotated_overlap import tangents

_TILES = 64, 512  # how many boxes are prepared, and compared, at once


@fused_route(NMS_ROTATED, DTYPES + INTEGERS, declines)
def _fused(
    out: Tensor,
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
) -> None:
    from ascend_ops.npu.fused.kernels import nms_rotated as kernels

    if len(out) > 0:
        count, aids = out.new_empty(()), [tangents(boxes.device, torch.float32)]
        threshold = Threshold.of(iou_threshold).below if iou_threshold >= 0 else -1.0
        # Converting avoids compiling a kernel for each dtype.
        boxes, scores = boxes.float(), scores.float()
        fill_kept(out, count, boxes, scores, idxs, kernels, aids, [threshold], _TILES)
        out.resize_(int(count))
