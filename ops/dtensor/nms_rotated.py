"""nms_rotated cannot be split, so every rank runs the whole call."""

from ascend_ops.dtensor._rules import DISPATCHER, OPS
from ascend_ops.dtensor.nms import on_every_rank

DISPATCHER._custom_op_handlers[OPS.nms_rotated.default] = on_every_rank
