"""bev_pool for NPU tensors, over the runs of the sorted cells. Nothing waits for the device."""

import torch
from torch import Tensor

from ascend_ops.bev_pool import BEV_POOL, BEV_POOL_DEPTH_GRAD
from ascend_ops.library import widened
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.gather_plan import GATHER_BYTES
from ascend_ops.npu.key_runs import group_starts, sort_keys, sum_by_key, sum_runs
from ascend_ops.npu.scatter_rows import declines_length


def declines_forward(cell_index: Tensor, cells: int) -> str | None:
    return declines_length(len(cell_index), cells)


def declines_depth_grad(cell_index: Tensor, depths: int) -> str | None:
    return declines_length(len(cell_index), depths)


def _in_bounds(*indices: tuple[Tensor, int]) -> list[Tensor]:
    """The indices, which come with their limits of 1 or more, as int32 and within those limits.

    The first becomes keys: where any of a point's indices was out of range, it is its limit.
    """
    inside = [index.clamp(0, limit - 1) for index, limit in indices]
    is_skipped = inside[0] != indices[0][0]
    for clamped, (index, _) in zip(inside[1:], indices[1:], strict=True):
        is_skipped |= clamped != index
    keys, *others = (index.int() for index in inside)
    return [keys.masked_fill_(is_skipped, indices[0][1]), *others]


def point_indices(
    depth: Tensor | None,
    features: Tensor,
    depth_index: Tensor | None,
    feature_index: Tensor,
    cell_index: Tensor,
    cells: int,
) -> list[tuple[Tensor, int]]:
    """The indices of cells, features and any weights, with their limits. [] if no point counts."""
    indices = [(cell_index, cells), (feature_index, len(features))]
    if depth is not None and depth_index is not None:
        indices.append((depth_index, len(depth)))
    is_empty = 0 in (len(cell_index), features.shape[1], *(limit for _, limit in indices))
    return [] if is_empty else indices


@BEV_POOL.route("stock", chips=ALL_BUT_310B, declines=declines_forward)
def _forward(
    out: Tensor,
    depth: Tensor | None,
    features: Tensor,
    depth_index: Tensor | None,
    feature_index: Tensor,
    cell_index: Tensor,
    cells: int,
) -> None:
    if indices := point_indices(depth, features, depth_index, feature_index, cell_index, cells):
        keys, *others = _in_bounds(*indices)
        keys, order = sort_keys(keys, cells)
        rows, *places = (index.index_select(0, order) for index in others)
        weights = None if depth is None else widened(depth).index_select(0, *places)
        table = widened(features).contiguous()
        out.copy_(sum_runs(table, rows, group_starts(keys, cells), weights))
    else:
        out.zero_()


def _dot_products(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    most = max(GATHER_BYTES // (left.shape[1] * left.itemsize), 1)
    chunks = zip(left_rows.split(most), right_rows.split(most), strict=True)
    return torch.cat(
        [left.index_select(0, a).mul_(right.index_select(0, b)).sum(1) for a, b in chunks]
    )


@BEV_POOL_DEPTH_GRAD.route("stock", chips=ALL_BUT_310B, declines=declines_depth_grad)
def _depth_grad(
    out: Tensor,
    grad: Tensor,
    features: Tensor,
    depth_index: Tensor,
    feature_index: Tensor,
    cell_index: Tensor,
) -> None:
    if 0 in (len(out), len(cell_index), len(grad), features.numel()):
        out.zero_()
        return
    keys, cells, rows = _in_bounds(
        (depth_index, len(out)), (cell_index, len(grad)), (feature_index, len(features))
    )
    by_cell, table = (widened(each).contiguous() for each in (grad, features))
    out.copy_(sum_by_key(_dot_products(by_cell, cells, table, rows), keys, len(out)))
