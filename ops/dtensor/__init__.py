"""Sharding rules for DTensor, in a file for each operator. Importing this package registers them.

An operator without a rule gives its reason in `refuses`.
"""

from ascend_ops.dtensor._rules import DISPATCHER
from ascend_ops.dtensor.reshape import reshape
from ascend_ops.library.discovery import import_submodules
from ascend_ops.shared.refusals import refusals

__all__ = ["reshape"]

import_submodules(__name__)
DISPATCHER._custom_op_handlers.update(refusals("dtensor"))
