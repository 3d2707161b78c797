"""Checks and sorts the indices of scatter_rows and bev_pool, and adds single numbers by key."""

import math

import torch
from torch import Tensor

from ascend_ops.npu.fused.launch import launch, unspecialized

_TILE = 2048


def checked(*indices: tuple[Tensor, int]) -> tuple[Tensor, Tensor]:
    """Takes one to three indices with their limits. Neither may be empty or 0.

    Returns the first as sortable keys, and the others clamped, in rows of int32. Where any index is
    out of range, the key is the first limit.
    """
    from ascend_ops.npu.fused.kernels.row_indices import check_indices

    count = len(indices[0][0])
    # A tensor of one element is contiguous whatever its stride.
    words = [index.contiguous().as_strided([count], [1]).view(torch.int32) for index, _ in indices]
    limits, listed = [limit for _, limit in indices], words[0].new_empty(len(indices), count)
    words, limits = (words * 3)[:3], (limits * 3)[:3]
    sizes = unspecialized(len(each) // count for each in words)
    arguments = listed, *words, len(indices), count, sizes, unspecialized(limits)
    launch(check_indices, math.ceil(count / _TILE), *arguments, TILE=_TILE)
    return listed[0].view(torch.float32), listed[1:]


def in_order(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the sorted keys and their int64 rows."""
    if len(keys) == 1:  # such a sort would run on the AI CPU
        return keys, keys.new_zeros(1, dtype=torch.int64)
    return keys.sort(stable=True)


def add_by_key(out: Tensor, terms: Tensor, keys: Tensor) -> None:
    """Adds the float32 `terms` to `out[keys]`. An element gets at most one sum from each core."""
    from ascend_ops.npu.fused.kernels.row_indices import fold_runs

    keys, order = in_order(keys)
    places, sums = torch.empty_like(keys, dtype=torch.int32), torch.empty_like(terms)
    arguments = places, sums, keys, terms.index_select(0, order), len(keys), len(out)
    launch(fold_runs, math.ceil(len(keys) / _TILE), *arguments, TILE=_TILE)
    out.index_add_(0, places, sums)
