"""Registers a converter, and refuses our operators that have none."""

from collections.abc import Callable
from typing import Any

import torch
from torchair import register_fx_node_ge_converter
from torchair._ge_concrete_graph import ge_apis as ge
from torchair._ge_concrete_graph.fx2ge_converter import GeConcreteGraph
from torchair.ge import DataType, Tensor

from ascend_ops.shared.refusals import ADVICE, refusals

OPS = torch.ops.ascend_ops
FLOAT, DOUBLE, INT64 = DataType.DT_FLOAT, DataType.DT_DOUBLE, DataType.DT_INT64

_converted: set[Any] = set()


def converter(op: Any) -> Callable[[Any], Any]:
    _converted.add(op)
    return register_fx_node_ge_converter(op)


def cast(tensor: Tensor, source: int, target: int) -> Tensor:
    return tensor if source == target else ge.Cast(tensor, dst_type=target)


_parse_node = GeConcreteGraph.parse_node


def _parse_or_refuse(graph: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
    """Refuses our operators that have no converter, or torchair would pick a GE node by name.

    A converter that raises is not enough. On a data-dependent size, torchair fails without a
    message before it calls any converter.
    """
    if refuse := refusals("torchair").get(target):
        refuse()
    if getattr(target, "namespace", None) == "ascend_ops" and target not in _converted:
        raise NotImplementedError(
            f"{target.overloadpacket.__name__}: GE graph mode has no node for it; "
            f"{ADVICE['torchair']}"
        )
    return _parse_node(graph, target, *args, **kwargs)


GeConcreteGraph.parse_node = _parse_or_refuse
