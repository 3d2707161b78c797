"""soft_nms cannot be split, so every rank runs the whole call."""

from ascend_ops.dtensor._rules import DISPATCHER, OPS
from ascend_ops.dtensor.nms import on_every_rank

DISPATCHER._custom_op_handlers[OPS.soft_nms.default] = on_every_rank
