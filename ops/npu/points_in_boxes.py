"""points_in_boxes for NPU tensors: the reference's formulas, on a block of points at a time."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import REALS
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.points_in_boxes import POINTS_IN_BOXES, fill_in_blocks


def declines_float64(boxes: Tensor) -> str | None:
    is_wide = boxes.dtype is torch.float64
    return f"boxes are float64, and {POINTS_IN_BOXES.refuses['npu float64']}" if is_wide else None


POINTS_IN_BOXES.route("stock", chips=ALL_BUT_310B, dtypes=REALS, declines=declines_float64)(
    fill_in_blocks
)
