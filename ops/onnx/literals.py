"""Keeps the file's floats constant under ``torch.compile(dynamic=True)``.

Dynamo turns each float that it finds on a module into a graph input, read with ``.item()``. It then
recompiles for each float that has to be a constant. Dynamo leaves strings alone, so floats are
stored as their ``repr``, which is exact.
"""

from dataclasses import dataclass
from typing import Any

from ascend_ops.onnx.host import HostValue


@dataclass(frozen=True)
class FloatLiteral:
    digits: str


def floats_to_literals(value: Any) -> Any:
    if isinstance(value, float):
        return FloatLiteral(repr(value))
    if isinstance(value, HostValue):
        return HostValue(floats_to_literals(value.items), value.shape, value.dtype)
    return tuple(map(floats_to_literals, value)) if isinstance(value, tuple) else value


def floats_from_literals(value: Any) -> Any:
    if isinstance(value, FloatLiteral):
        return float(value.digits)
    if isinstance(value, HostValue) and value.dtype.is_floating_point:
        return HostValue(floats_from_literals(value.items), value.shape, value.dtype)
    if isinstance(value, tuple):
        return tuple(floats_from_literals(item) for item in value)
    return value
