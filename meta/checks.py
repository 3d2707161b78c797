"""Checks that the shape rules share. Conditions may be symbolic."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
)
REALS = FLOATS + INTEGERS


def require(condition: bool, message: Callable[[], str]) -> None:
    """Raises ValueError unless `condition` holds.

    A condition that depends on data is checked when the graph runs.
    """
    if condition is not True:
        torch._check_value(condition, message)


def known(condition: bool) -> bool:
    """Returns `condition`, or False if it depends on data."""
    if condition is True or condition is False:  # torch.compile types a SymBool as bool too
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # slow to import

    return guard_or_false(condition)


def exceeds(size: int, limit: int) -> bool:
    """Returns whether `size` is above `limit`, or False if `size` is symbolic.

    A guard on a symbolic size would make export refuse an unbounded dimension. The rule runs again
    on the real sizes.
    """
    return isinstance(size, int) and size > limit


def check_dtype(op: str, name: str, tensor: Tensor, allowed: Sequence[torch.dtype]) -> None:
    if tensor.dtype not in allowed:
        *others, last = (str(dtype).removeprefix("torch.") for dtype in allowed)
        choices = f"{', '.join(others)} or {last}" if others else last
        raise TypeError(f"{op}: {name} must be {choices}, got {tensor.dtype}")
    if tensor.layout is not torch.strided:
        check_dense(op, name, tensor)


def check_dense(op: str, name: str, tensor: Tensor) -> None:
    if tensor.layout is not torch.strided:
        raise TypeError(f"{op}: {name} must be a dense tensor, got layout {tensor.layout}")


def check_device(op: str, name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"{op}: {name} must be on the device of {other_name}, {other.device}, "
            f"got {tensor.device}"
        )


def check_shape(op: str, name: str, tensor: Tensor, expected: Sequence[int | str]) -> None:
    """Raises unless `tensor` has the `expected` shape, in which a string matches any size."""
    shape = tensor.shape
    if len(shape) == len(expected):
        for size, wanted in zip(shape, expected):  # noqa: B905, since `strict` doubles its cost
            if type(wanted) is not str and (size == wanted) is not True:
                break
        else:
            return
    _require_shape(op, name, tensor, expected)


def _require_shape(op: str, name: str, tensor: Tensor, expected: Sequence[int | str]) -> None:
    def message() -> str:
        wanted = ", ".join(map(str, expected))
        return f"{op}: {name} must have shape [{wanted}], got {list(tensor.shape)}"

    require(tensor.dim() == len(expected), message)
    for size, wanted in zip(tensor.shape, expected, strict=True):
        if not isinstance(wanted, str):
            require(size == wanted, message)


def wrap_dims(op: str, name: str, dims: Sequence[int], rank: int) -> list[int]:
    """Returns `dims` as sorted positions in [0, rank). Raises for a repeated or invalid one."""
    for dim in dims:
        if not -rank <= dim < rank:
            raise IndexError(f"{op}: {name} must be in [{-rank}, {rank - 1}], got {dim}")
    wrapped = sorted({dim % rank for dim in dims})
    if len(wrapped) < len(dims):
        raise ValueError(f"{op}: {name} must not name a dimension twice, got {list(dims)}")
    return wrapped
