"""The tools for defining an operator, ours or your own. See docs/your-own-operator.md."""

from ascend_ops.library.aclnn import Aclnn
from ascend_ops.library.arguments import as_bool, as_float, as_int, as_ints, check_tensor
from ascend_ops.library.operator import Operator
from ascend_ops.library.precision import widened
from ascend_ops.library.routes import Route
from ascend_ops.library.tracing import fx_node, has_proxy

__all__ = [
    "Aclnn",
    "Operator",
    "Route",
    "as_bool",
    "as_float",
    "as_int",
    "as_ints",
    "check_tensor",
    "fx_node",
    "has_proxy",
    "widened",
]
