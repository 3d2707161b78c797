"""Nodes that select elements, replace them or find their positions."""

import contextlib
import math
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from ascend_ops.library.shortcut import can_skip_dispatcher
from ascend_ops.onnx.host import Value, as_number
from ascend_ops.onnx.nodes.axes import normalize_axis, slices
from ascend_ops.onnx.nodes.unsigned import from_signed, from_sortable, to_signed, to_sortable
from ascend_ops.onnx.signature import (
    Converter,
    Flag,
    HostInput,
    Ints,
    NoGradTensor,
    Number,
    RequiredInts,
)
from ascend_ops.shared import gathering

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def gather(data: Tensor, indices: NoGradTensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis("Gather", axis, data.dim())
    values, places = to_signed(data), indices.long()
    if _fails_at_once(values, places) and values.is_contiguous() and values.numel():
        with contextlib.suppress(IndexError, RuntimeError):  # for a negative index
            rows, shape = values.index_select(axis, places.reshape(-1)), tuple(values.shape)
            rows = rows.view((*shape[:axis], *places.shape, *shape[axis + 1 :]))
            return from_signed(rows, data.dtype)
    # Unlike index_select, this wraps negative indices; unlike data[...], it never reads a scalar.
    return from_signed(torch.ops.aten.index.Tensor(values, [*[None] * axis, places]), data.dtype)


def _fails_at_once(data: Tensor, indices: Tensor) -> bool:
    """Returns whether a bad index raises immediately, so that a faster operator can be tried."""
    return can_skip_dispatcher(data) and data.is_cpu and type(indices) is Tensor and indices.is_cpu


def gather_elements(data: Tensor, indices: NoGradTensor, *, axis: int = 0) -> Tensor:
    if _fails_at_once(data, indices):
        with contextlib.suppress(IndexError, RuntimeError):  # for a negative index
            return data.gather(axis, indices.long())
    return gathering.gather(data, axis, _from_start(indices, data.shape[axis]))


def _from_start(indices: Tensor, length: int) -> Tensor:
    indices = indices.long()
    return torch.where(indices < 0, indices + length, indices)


def gather_nd(data: Tensor, indices: NoGradTensor, *, batch_dims: int = 0) -> Tensor:
    batches = [
        torch.arange(n, device=data.device).reshape(n, *[1] * (indices.dim() - 2 - axis))
        for axis, n in enumerate(data.shape[:batch_dims])
    ]
    return torch.ops.aten.index(data, [*batches, *indices.long().unbind(-1)])


def scatter_elements(
    data: Tensor,
    indices: NoGradTensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Reduction = "none",
) -> Tensor:
    return _scatter(data, axis, _from_start(indices, data.shape[axis]), updates, reduction)


def scatter_nd(
    data: Tensor, indices: NoGradTensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    depth = indices.shape[-1]
    count, width = math.prod(data.shape[:depth]), math.prod(data.shape[depth:])
    # Look up the row numbers. With arithmetic, an index out of range could land in the next row.
    numbers = torch.arange(count, device=data.device).reshape(data.shape[:depth])
    rows = gather_nd(numbers, indices) if depth else numbers.expand(indices.shape[:-1])
    rows = rows.reshape(-1, 1).expand(-1, width)
    table = _scatter(data.reshape(count, width), 0, rows, updates.reshape(rows.shape), reduction)
    return table.reshape(data.shape)


def _scatter(data: Tensor, axis: int, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    target, updates = (
        to_signed(data),
        to_signed(updates.to(data.dtype)),
    )  # the dtypes differ under autocast
    if reduction == "none":
        return from_signed(target.scatter(axis, indices, updates), data.dtype)
    result = target.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction])
    return from_signed(result, data.dtype)


def trilu(data: Tensor, k: Number = None, *, upper: Flag = 1) -> Tensor:
    return data.triu(k or 0) if upper else data.tril(k or 0)


def slice_(
    data: Tensor, starts: RequiredInts, ends: RequiredInts, axes: Ints = None, steps: Ints = None
) -> Tensor:
    for axis, start, end, step in slices(data.dim(), starts, ends, axes, steps):
        if step < 0:
            # Position i becomes -1 - i, whichever end it counts from.
            start, end = -1 - torch.sym_max(start, -data.shape[axis]), -1 - end
            data = data.flip(axis)
        data = torch.ops.aten.slice.Tensor(data, axis, start, end, min(abs(step), 2**31))
    return data


def non_zero(x: NoGradTensor) -> Tensor:
    return x.nonzero().T


def top_k(
    x: Tensor, k: Number, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1
) -> tuple[Tensor, Tensor]:
    """Computes TopK by a stable sort. ONNX gives ties to the lower index; torch.topk does not."""
    values, indices = to_sortable(x).sort(dim=axis, descending=bool(largest), stable=True)
    return from_sortable(values.narrow(axis, 0, k), x.dtype), indices.narrow(axis, 0, k)


def _number_and_dtype(value: Value) -> tuple[Any, torch.dtype]:
    return as_number(value), value.dtype


def range_(
    start: Annotated[tuple[Any, torch.dtype], HostInput(_number_and_dtype)],
    limit: Number,
    delta: Number,
    *,
    stash_type: Literal[1] = 1,
    device: torch.device,
) -> Tensor:
    first, dtype = start
    if dtype.is_floating_point:
        steps = torch.arange(max(-int((first - limit) // delta), 0), device=device)
        return (first + steps.to(torch.promote_types(dtype, torch.float32)) * delta).to(dtype)
    limit = torch.sym_max(first, limit) if delta > 0 else torch.sym_min(first, limit)
    return torch.arange(first, limit, delta, dtype=dtype, device=device)


CONVERTERS: dict[str, Converter] = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "NonZero": non_zero,
    "Range": range_,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "Slice": slice_,
    "TopK": top_k,
    "Trilu": trilu,
}
