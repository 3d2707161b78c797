"""Row indices for scatter_rows and bev_pool. An index out of range selects an extra row."""

import math
from collections.abc import Collection
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library import Operator
from ascend_ops.library.batching import sample_by_sample
from ascend_ops.library.nested import map_tensors, tensors_in
from ascend_ops.meta.checks import exceeds

_LARGE = 2**14  # elements of one sample


def check_in_range(op: str, name: str, index: Tensor, limit: int, skipped: Tensor) -> None:
    """Raises IndexError for an index out of range, but only on the CPU, where it needs no wait."""
    if index.is_cpu and (is_bad := ~(in_range(index, limit) | skipped)).any():
        place = int(is_bad.nonzero()[0])
        raise IndexError(
            f"{op}: {name} must be in [0, {limit}), got {int(index[place])} at position {place}"
        )


def in_range(index: Tensor, limit: int) -> Tensor:
    return (index >= 0) & (index < limit)


def or_spare(index: Tensor, limit: int, is_listed: Tensor | None = None) -> Tensor:
    """Returns `index` as int64, with `limit` for each entry that is out of range or not listed."""
    is_listed = in_range(index, limit) if is_listed is None else is_listed
    return torch.where(is_listed, index.long(), limit)


def with_spare(table: Tensor) -> Tensor:
    """Returns a copy of `table` with an extra last row of zeros."""
    return F.pad(table, (0, 0) * (table.dim() - 1) + (0, 1))


def with_adjacent_channels(table: Tensor) -> Tensor:
    return table if table.stride(1) == 1 else table.contiguous()


def _is_large(arguments: dict[str, Any]) -> bool:
    """Whether a call for each sample is quicker on the CPU than transposing the batch."""
    tensors = tensors_in(list(arguments.values()))
    return any(
        tensor.is_cpu and exceeds(math.prod(tensor.shape[-2:]), _LARGE) for tensor in tensors
    )


def batch_as_channels(operator: Operator, tables: Collection[str]) -> None:
    """Registers a vmap rule that makes one call if only `tables`, each [rows, C], are batched."""

    @operator.vmap
    def rule(size: int, batched: Collection[str], **arguments: Any) -> Any:
        if not set(batched) <= set(tables) or _is_large(arguments):
            return sample_by_sample(operator, size, batched, arguments)
        for name in tables:
            if (table := arguments[name]) is not None:
                table = table if name in batched else table.expand(size, *table.shape)
                arguments[name], channels = table.transpose(0, 1).flatten(1), table.shape[2]
        results = operator.fast_call(*arguments.values())
        return map_tensors(lambda out: out.unflatten(1, (size, channels)).transpose(0, 1), results)
