"""Converts Python, NumPy and symbolic arguments to the types that a schema takes."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ascend_ops.library.deferred import import_due
from ascend_ops.library.jit_trace import TRACED, traced_number
from ascend_ops.library.shortcut import can_skip_dispatcher

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Numbers: TypeAlias = SupportsFloat | Sequence[SupportsFloat]

_SEQUENCES = list, tuple, range


def check_tensor(op: str, name: str, value: Any) -> None:
    if type(value) is Tensor and not value.is_nested:
        return
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: {name} must be a tensor, got {type(value).__name__}")
    if value.is_nested:
        raise TypeError(f"{op}: {name} must be a dense tensor, got a nested one")
    if not torch.compiler.is_compiling():
        import_due()  # a subclass's library may need rules for the operator


def is_sequence(value: Any) -> bool:
    return isinstance(value, _SEQUENCES) or (isinstance(value, np.ndarray) and value.ndim > 0)


def traces_numpy(values: Any) -> bool:
    """Returns whether torch.compile is tracing NumPy numbers, which it treats as tensor data."""
    return is_dynamo_compiling() and (
        isinstance(values, np.ndarray)
        or (is_sequence(values) and any(isinstance(value, np.ndarray) for value in values))
    )


def _unboxed(value: Any, symbolic: bool = False) -> Any:
    if isinstance(value, Tensor) and torch.jit.is_tracing() and not value.dim():
        return traced_number(value)
    # torch.compile sees a NumPy scalar as a 0-d array.
    if not isinstance(value, (np.generic, np.ndarray)) or value.ndim:
        return value
    if not is_dynamo_compiling():
        return value.item()
    number = torch.as_tensor(value).item()
    return number if symbolic else _specialized(number)


def _specialized(number: Any) -> Any:
    """Makes torch.compile treat a number as a constant, and recompile if it changes."""
    return torch.fx.experimental.symbolic_shapes.guard_scalar(number)


def as_int(op: str, name: str, value: Any, symbolic: bool = False) -> Any:
    """Returns `value` as an integer. Set `symbolic` for a size that a trace need not know."""
    if type(value) is not int:
        value = _unboxed(value, symbolic)
        if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt)):
            raise TypeError(f"{op}: {name} takes integers, got {value!r}")
    elif not is_dynamo_compiling() and value.bit_length() > 63:
        raise ValueError(f"{op}: {name} must fit in 64 bits, got {value}")
    return value


def as_ints(op: str, name: str, values: Any, symbolic: bool = False) -> list[Any]:
    """Returns `values` as a list of integers. A single integer gives a list of one."""
    if type(values) is int or not is_sequence(values):
        return [as_int(op, name, values, symbolic)]
    return [as_int(op, name, value, symbolic) for value in values]


def read_ints(tensor: Tensor) -> list[Any]:
    """Returns the values of a 1-D integer tensor, without letting a tracer make them constants."""
    if torch.compiler.is_compiling() or can_skip_dispatcher(tensor):
        return tensor.tolist()
    return [traced_number(n) if torch.jit.is_tracing() else n.item() for n in tensor.unbind()]


def as_float(op: str, name: str, value: Any) -> float:
    if type(value) is float and not is_dynamo_compiling():
        return value
    if type(value) not in (float, int):
        value = _unboxed(value)
        if not isinstance(value, (Real, torch.SymFloat, torch.SymInt)):
            raise TypeError(f"{op}: {name} takes numbers, got {value!r}")
        if isinstance(value, TRACED):
            return traced_number(value.tensor.double())
    # A schema has no symbolic floats.
    return float(_specialized(value) if is_dynamo_compiling() else value)


def as_bool(op: str, name: str, value: Any) -> bool:
    if type(value) is not bool:
        value = _unboxed(value)
        if not isinstance(value, int):
            raise TypeError(f"{op}: {name} must be True or False, got {value!r}")
    return bool(value)
