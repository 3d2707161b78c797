"""The fused routes of bev_pool, on the kernels of scatter_rows."""

import math

import torch
from torch import Tensor

from ascend_ops.bev_pool import BEV_POOL, BEV_POOL_DEPTH_GRAD
from ascend_ops.library import widened
from ascend_ops.npu.bev_pool import declines_depth_grad, declines_forward, point_indices
from ascend_ops.npu.fused.launch import fused_route, launch
from ascend_ops.npu.fused.row_indices import add_by_key, checked, in_order
from ascend_ops.npu.fused.scatter_rows import WINDOW, Sorted, reduce_runs
from ascend_ops.shared.wide_results import computed_in

_POINTS, _CHANNELS = 32, 128  # of a tile of dot products


@fused_route(BEV_POOL, declines=declines_forward)
def _forward(
    out: Tensor,
    depth: Tensor | None,
    features: Tensor,
    depth_index: Tensor | None,
    feature_index: Tensor,
    cell_index: Tensor,
    cells: int,
) -> None:
    with computed_in(torch.float32, [out]) as (wide,):
        wide.zero_()
        if indices := point_indices(depth, features, depth_index, feature_index, cell_index, cells):
            keys, others = checked(*indices)
            keys, order = in_order(keys)
            rows, *places = others.index_select(1, order)
            weights = None if depth is None else widened(depth).index_select(0, *places)
            table = widened(features).contiguous()
            reduce_runs(wide, table, Sorted(keys, rows), weights=weights)


@fused_route(BEV_POOL_DEPTH_GRAD, declines=declines_depth_grad)
def _depth_grad(
    out: Tensor,
    grad: Tensor,
    features: Tensor,
    depth_index: Tensor,
    feature_index: Tensor,
    cell_index: Tensor,
) -> None:
    from ascend_ops.npu.fused.kernels.scatter_rows import dot_products

    with computed_in(torch.float32, [out]) as (wide,):
        wide.zero_()
        if 0 not in (len(out), len(cell_index), len(grad), features.numel()):
            keys, (cells, rows) = checked(
                (depth_index, len(out)), (cell_index, len(grad)), (feature_index, len(features))
            )
            by_cell, table = (widened(each).contiguous() for each in (grad, features))
            terms = torch.empty_like(keys)
            arguments = terms, by_cell, cells, table, rows, len(keys), table.shape[1]
            items = math.ceil(len(keys) / WINDOW)
            launch(dot_products, items, *arguments, ROWS=_POINTS, CHANNELS=_CHANNELS)
            add_by_key(wide, terms, keys)
