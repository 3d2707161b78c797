"""Small values, such as shapes, that stay in Python and are never put on the device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

# The most elements that a constant or a computed value may have and still stay in Python.
MAX_ITEMS = 64


@dataclass(frozen=True)
class HostValue:
    """A tensor as row-major Python numbers. While tracing, its integers may be symbolic."""

    items: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(tensor: Tensor) -> "HostValue":
        wide = tensor.long() if tensor.dtype == torch.bool else tensor
        return HostValue(tuple(wide.flatten().tolist()), tuple(tensor.shape), tensor.dtype)


Value = Tensor | HostValue


def is_index_dtype(dtype: torch.dtype) -> bool:
    """Returns whether Python integers can do this dtype's arithmetic. Booleans are 0 and 1."""
    return dtype in (torch.int64, torch.int32, torch.bool)


def as_tensor(value: Value, device: torch.device) -> Tensor:
    if isinstance(value, Tensor):
        return value if value.device == device else value.to(device)
    if not value.items:
        return torch.empty(value.shape, dtype=value.dtype, device=device)
    # Fills are queued like any kernel, whereas a copy from the host waits for the device.
    scalars = [torch.full((), item, dtype=value.dtype, device=device) for item in value.items]
    return torch.stack(scalars).reshape(value.shape) if value.shape else scalars[0]


def fits_on_host(shape: Sequence[Any]) -> bool:
    """Returns whether a shape is constant and small enough for a HostValue."""
    return (
        all(has_static_value(n) and 0 <= n <= MAX_ITEMS for n in shape)
        and math.prod(shape) <= MAX_ITEMS
    )


def as_given(value: Value) -> Value:
    return value


def as_list(value: Value) -> list[Any]:
    """Returns the elements as a list. This is free for a HostValue, but reads a tensor's data."""
    if isinstance(value, HostValue):
        return list(value.items)
    if value.is_floating_point():  # torch.compile has tolist() for integers only
        return [item.item() for item in value.flatten().unbind()]
    return value.flatten().tolist()


def as_list_or_tensor(value: Value) -> list[Any] | Tensor:
    return list(value.items) if isinstance(value, HostValue) else value


def as_number(value: Value) -> Any:
    """Returns the only element, or None for an empty tensor, which in ONNX is an absent input."""
    items = as_list(value)
    if len(items) > 1:
        raise ValueError(f"onnx: expected a single number, got shape {list(value.shape)}")
    return items[0] if items else None
