"""The shape rules of bev_pool and of its gradient by depth."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import check_device
from ascend_ops.meta.scatter_rows import check_count, check_index, check_rows


def bev_pool(
    depth: Tensor | None,
    features: Tensor,
    depth_index: Tensor | None,
    feature_index: Tensor,
    cell_index: Tensor,
    cells: int,
) -> Tensor:
    """[cells, C], contiguous, in the wider dtype of `depth` and `features`."""
    op, dtype = "bev_pool", features.dtype
    if (depth is None) != (depth_index is None):
        raise ValueError(
            f"{op}: depth and depth_index must both be tensors or both None, "
            f"got None for {'depth' if depth is None else 'depth_index'} alone"
        )
    _check_points(op, features, depth_index, feature_index, cell_index)
    if depth is not None:
        check_rows(op, "depth", depth, ("D",))
        check_device(op, "depth", depth, "features", features)
        dtype = torch.promote_types(depth.dtype, dtype)
    check_count(op, "cells", cells)
    return features.new_empty((cells, features.shape[1]), dtype=dtype)


def bev_pool_depth_grad(
    grad: Tensor,
    features: Tensor,
    depth_index: Tensor,
    feature_index: Tensor,
    cell_index: Tensor,
    depths: int,
) -> Tensor:
    """[depths], in the wider dtype of `grad` and `features`."""
    op = "bev_pool_depth_grad"
    _check_points(op, features, depth_index, feature_index, cell_index)
    check_rows(op, "grad", grad, ("cells", features.shape[1]))
    check_device(op, "grad", grad, "features", features)
    check_count(op, "depths", depths)
    return grad.new_empty(depths, dtype=torch.promote_types(grad.dtype, features.dtype))


def _check_points(
    op: str, features: Tensor, depth_index: Tensor | None, feature_index: Tensor, cell_index: Tensor
) -> None:
    check_rows(op, "features", features, ("F", "C"))
    check_index(op, "cell_index", cell_index, "P", "features", features)
    for name, index in ("feature_index", feature_index), ("depth_index", depth_index):
        if index is not None:
            check_index(op, name, index, cell_index.shape[0], "features", features)
