"""Makes further calls from a row's examples, and finds the operators that a call runs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ascend_ops.testing.table import Call, Row, is_inexact, layouts
from ascend_ops.testing.verify import seeds_for, trainable

_TORCH_NAMESPACES = ("aten", "prim", "prims", "profiler")


def in_each_layout(call: Call, places: list[int]) -> Iterator[Call]:
    """Yields the call with each tensor at `places` in each non-contiguous layout, one at a time."""
    for place in places:
        tensors = call.tensors
        for layout, tensor in list(layouts(tensors[place]))[1:] if tensors[place].dim() else ():
            if layout != "expanded" or is_inexact(tensor):  # changed integers may be invalid
                tensors[place] = tensor
                variant = call.with_tensors(tensors)
                variant.name = f"{call}, tensor {place} {layout}"
                yield variant


def resized(call: Call, old: int, new: int) -> Call:
    """Returns the call with each dimension of size `old` cut or repeated to size `new`.

    The tensors keep their memory order, but become dense.
    """

    def resize(tensor: Tensor) -> Tensor:
        order = tensor.dim_order()
        for dim, size in enumerate(tensor.shape):
            if size == old:
                tensor = tensor.index_select(dim, torch.arange(new) % old)
        return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)

    return call.map(resize)


def sizes_in(call: Call) -> list[int]:
    """Returns the call's sizes, largest first, without 0 and 1, which torch treats as constants."""
    return sorted({size for tensor in call.tensors for size in tensor.shape} - {0, 1}, reverse=True)


def grown(row: Row, call: Call) -> Call:
    """Returns the call with every size doubled that the operator allows to change."""
    for size in sizes_in(call):
        larger = resized(call, size, 2 * size)
        try:
            row.run(larger)
        except (ValueError, IndexError, RuntimeError):
            continue
        call = larger
    return call


def dispatched(row: Row, call: Call, *, backward: bool = True) -> dict[Any, Call]:
    """Returns the first call of each operator that `call` runs, except torch's own operators."""
    seen: dict[Any, Call] = {}

    def record(_: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        overload = getattr(op, "default", op)
        if getattr(overload, "namespace", "aten") not in _TORCH_NAMESPACES:
            seen.setdefault(overload, Call(call.name, *args, **kwargs or {}))
        return op(*args, **kwargs or {})

    # `above` sees composite operators, and `below` sees the operators that autograd runs.
    above = type("Above", (TorchFunctionMode,), {"__torch_function__": record})
    below = type("Below", (TorchDispatchMode,), {"__torch_dispatch__": record})
    call, leaves = trainable(row, call)
    with above(), below():
        ends = [output for output in row.run(call) if is_inexact(output)]
    if backward and leaves:
        seeds = [seed.to(ends[0].device).requires_grad_() for seed in seeds_for(ends)]
        with below():
            torch.autograd.grad(ends, leaves, seeds, create_graph=True)
    return seen
