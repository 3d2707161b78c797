"""roi_pool can be split by box or by channel. The argmax is split like the result."""

from typing import Any

from ascend_ops.dtensor._roi import pooling, unpooling
from ascend_ops.dtensor._rules import OPS, Choices, rule

rule(OPS.roi_pool.default)(pooling)


@rule(OPS.roi_pool_with_argmax.default)
def _pool_with_argmax(*_: Any) -> Choices:
    return [(outputs * 2, inputs) for outputs, inputs in pooling()]


@rule(OPS.roi_pool_backward.default, size_argument=3)
def _unpool_by_argmax(*_: Any) -> Choices:
    return [(outputs, [grad, boxes, grad]) for outputs, (grad, boxes) in unpooling()]
