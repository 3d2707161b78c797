"""Brings Python, NumPy and symbolic arguments into the form that a schema takes."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np
import torch
from torch import Tensor

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Numbers: TypeAlias = SupportsFloat | Sequence[SupportsFloat]


def check_tensor(op: str, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: {name} must be a tensor, got {type(value).__name__}")


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def as_int(op: str, name: str, value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):  # torch.compile sees scalars as 0-d arrays
        value = value.tolist()
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt)):
        raise TypeError(f"{op}: {name} takes integers, got {value!r}")
    if not torch.compiler.is_compiling() and type(value) is int and value.bit_length() > 63:
        raise ValueError(f"{op}: {name} must fit in 64 bits, got {value}")
    return value


def as_ints(op: str, name: str, values: Any) -> list[Any]:
    """One integer counts as a sequence of one."""
    return [as_int(op, name, value) for value in (values if is_sequence(values) else [values])]


def as_float(op: str, name: str, value: Any) -> float:
    if isinstance(value, (np.generic, np.ndarray)):
        value = value.tolist()
    if not isinstance(value, (float, int, torch.SymFloat, torch.SymInt, Real)):
        raise TypeError(f"{op}: {name} takes numbers, got {value!r}")
    return float(value)


def as_bool(op: str, name: str, value: Any) -> bool:
    if not isinstance(value, (int, np.bool_, np.integer)):
        raise TypeError(f"{op}: {name} must be True or False, got {value!r}")
    return bool(value)
