"""Converts dense_copy, which reshape may call in addition to the view."""

from torchair._ge_concrete_graph import ge_apis as ge
from torchair.ge import Tensor

from ascend_ops.torchair._converters import OPS, converter


@converter(OPS.dense_copy.default)
def _dense_copy(input: Tensor) -> Tensor:
    return ge.TensorMove(input)
