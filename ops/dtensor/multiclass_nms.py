"""multiclass_nms."""

from ascend_ops.dtensor._rules import DISPATCHER, OPS
from ascend_ops.dtensor.nms import on_every_rank

DISPATCHER._custom_op_handlers[OPS.multiclass_nms.default] = on_every_rank
