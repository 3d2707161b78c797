"""points_in_boxes for NPU tensors: the reference's formulas, on a block of points at a time."""

from ascend_ops.meta.checks import REALS
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.points_in_boxes import POINTS_IN_BOXES, fill_in_blocks

POINTS_IN_BOXES.route("stock", chips=ALL_BUT_310B, dtypes=REALS)(fill_in_blocks)
