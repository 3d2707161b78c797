"""The fused routes of bev_pool, on the kernels of scatter_rows."""

import math

import torch
from torch import Tensor

from ascend_ops.bev_pool import BEV_POOL, BEV_POOL_DEPTH_GRAD
from ascend_ops.library import widened
from ascend_ops.ms_deform_attn import computed_in
from ascend_ops.npu.bev_pool import (
    declines_depth_grad,
    declines_forward,
    depth_grad_by,
    sorted_points,
)
from ascend_ops.npu.fused.launch import fused_route, launch
from ascend_ops.npu.fused.scatter_rows import Sorted, reduce_runs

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
        if points := sorted_points(depth, features, depth_index, feature_index, cell_index, cells):
            keys, rows, weights = points
            table = widened(features).contiguous()
            reduce_runs(wide, table, Sorted(keys, rows), weights, is_max=False)


def _dot_products(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    from ascend_ops.npu.fused.kernels.scatter_rows import dot_products

    out = left.new_empty(len(left_rows))
    arguments = out, left, left_rows, right, right_rows, len(out), left.shape[1]
    launch(
        dot_products, math.ceil(len(out) / _POINTS), *arguments, ROWS=_POINTS, CHANNELS=_CHANNELS
    )
    return out


fused_route(BEV_POOL_DEPTH_GRAD, declines=declines_depth_grad)(depth_grad_by(_dot_products))
