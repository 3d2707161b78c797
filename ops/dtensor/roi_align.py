"""roi_align and its gradient can be split by box or by channel."""

from ascend_ops.dtensor._roi import pooling, unpooling
from ascend_ops.dtensor._rules import OPS, rule

rule(OPS.roi_align.default)(pooling)
rule(OPS.roi_align_backward.default, size_argument=2)(unpooling)
