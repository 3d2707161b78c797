"""MMCV's voxelization and dynamic scatter, and the copies that MMDetection3D keeps of them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import check_device, check_dtype, check_shape
from ascend_ops.patches.mmcv._devices import sort_keys
from ascend_ops.patches.mmcv._patch import replaces

_COPIES = "mmdet3d.models.data_preprocessors.voxelize"
_MOST_CELLS = 2**60  # the NPU sorts no larger keys


@replaces("voxelize", "voxelization", "_Voxelization")
@replaces(_COPIES, "voxelization", "_Voxelization")
def voxelization(
    points: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    size, bounds = ([float(number) for number in numbers] for numbers in (voxel_size, coors_range))
    if -1 in (max_points, max_voxels):
        return ascend_ops.voxel_cells(points, size, bounds)
    return ascend_ops.voxelize(points, size, bounds, max_points, max_voxels)


@replaces("scatter_points", "dynamic_scatter", "_DynamicScatter")
@replaces(_COPIES, "dynamic_scatter_3d", "_DynamicScatter")
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: Any = "max", return_map: bool = False
) -> tuple[Tensor, ...]:
    """Reduces the points of each distinct cell. A point with a negative coordinate has no cell."""
    op = "dynamic_scatter"
    check_shape(op, "feats", feats, ["P", "C"])
    check_shape(op, "coors", coors, [feats.shape[0], "D"])
    check_dtype(op, "coors", coors, (torch.int32, torch.int64))
    check_device(op, "coors", coors, "feats", feats)
    cells, voxel_of_point = _distinct(coors)
    reduced = ascend_ops.scatter_rows(feats, voxel_of_point, len(cells), reduce_type)
    return (reduced, cells, voxel_of_point) if return_map else (reduced, cells)


@replaces("scatter_points", "DynamicScatter.forward")
@replaces(_COPIES, "DynamicScatter3D.forward")
def _scatter_all_clouds(self: Any, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
    """Scatters the whole batch at once, with the batch index as one more coordinate. MMCV loops."""
    return self.forward_single(points, coors)


def _distinct(coors: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the sorted distinct rows, and each row's int32 index among them.

    A row with a negative coordinate gets the index -1.
    """
    if len(coors) == 0:
        return coors.clone(), coors.new_empty(0, dtype=torch.int32)
    is_inside = (coors >= 0).all(1)
    columns = (coors * is_inside[:, None]).long()
    largest = columns.amax(0)
    keys = columns[:, 0]
    for axis in range(1, coors.shape[1]):
        keys = keys * (largest[axis] + 1) + columns[:, axis]
    # Points without a cell sort first. Overflow is checked below, to wait only once.
    keys, order = sort_keys(((keys + 1) * is_inside).clamp(0, _MOST_CELLS), _MOST_CELLS)
    begins = (keys - torch.cat([keys.new_zeros(1), keys[:-1]])).clamp(max=1).int()
    places = begins.cumsum(0, dtype=torch.int32)  # counting from 1
    count, *corner = torch.cat([places[-1:].long(), largest]).tolist()
    if math.prod(index + 1 for index in corner) > _MOST_CELLS:
        raise ValueError(f"dynamic_scatter: coors must span at most 2^60 cells, got up to {corner}")
    firsts = places.new_zeros(count + 1).index_add_(0, places, order.int() * begins)[1:]
    return coors.index_select(0, firsts), torch.empty_like(places).scatter_(0, order, places - 1)
