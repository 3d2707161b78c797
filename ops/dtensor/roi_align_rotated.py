"""roi_align_rotated and its gradient can be split by box or by channel."""

from ascend_ops.dtensor._roi import pooling, unpooling
from ascend_ops.dtensor._rules import OPS, rule

rule(OPS.roi_align_rotated.default)(pooling)
rule(OPS.roi_align_rotated_backward.default, size_argument=2)(unpooling)
