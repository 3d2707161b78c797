"""Keeps the file's floats constant under ``torch.compile(dynamic=True)``.

Dynamo makes each float that it finds on a module into a graph input, read with ``.item()``, and
then compiles again for those that cannot be one. It leaves text alone, and ``repr`` is exact.
"""

from dataclasses import dataclass
from typing import Any

from ascend_ops.onnx.host import Host


@dataclass(frozen=True)
class _Float:
    digits: str


def freeze(value: Any) -> Any:
    if isinstance(value, float):
        return _Float(repr(value))
    if isinstance(value, Host):
        return Host(freeze(value.items), value.shape, value.dtype)
    return tuple(map(freeze, value)) if isinstance(value, tuple) else value


def thaw(value: Any) -> Any:
    if isinstance(value, _Float):
        return float(value.digits)
    if isinstance(value, Host) and value.dtype.is_floating_point:
        return Host(thaw(value.items), value.shape, value.dtype)
    return tuple(thaw(item) for item in value) if isinstance(value, tuple) else value
