"""box_iou_rotated for NPU tensors: the reference's formulas, on a block of pairs at a time."""

import torch
from torch import Tensor

from ascend_ops.box_iou_rotated import (
    BOX_IOU_ROTATED,
    BOX_IOU_ROTATED_BACKWARD,
    backward_reference,
    fill_in_blocks,
)
from ascend_ops.meta.checks import REALS
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.shared.rotated_overlap import tangents

BOX_IOU_ROTATED.route("stock", chips=ALL_BUT_310B, dtypes=REALS)(fill_in_blocks)


@BOX_IOU_ROTATED_BACKWARD.route("stock", chips=ALL_BUT_310B, dtypes=[torch.float32])
def _backward(
    out: Tensor,
    grad: Tensor,
    ious: Tensor,
    boxes: Tensor,
    others: Tensor,
    paired: bool,
    divisor: str,
) -> None:
    out.copy_(backward_reference(grad, ious, boxes, others, paired, divisor, tangents))
