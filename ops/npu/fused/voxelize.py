"""The fused routes of voxelize, padded_voxelize and voxel_cells."""

import math

import torch
from torch import Tensor

from ascend_ops.meta.voxelize import Grid, grid_of
from ascend_ops.npu.fused.launch import core_count, fused_route, launch
from ascend_ops.npu.fused.padded_nms import dense_floats
from ascend_ops.npu.key_runs import MAX_INT32_BOUND
from ascend_ops.npu.transfers import upload
from ascend_ops.npu.voxelize import grid_table, pad, voxel_rows
from ascend_ops.voxelize import PADDED_VOXELIZE, VOXEL_CELLS, VOXELIZE

_POINTS = 1024  # per tile
_COLUMNS = 8
_EDGES = 12288
_VOXELS, _WIDTH = 128, 64
_MOST_POINTS = 2**28  # so that an index into the points' cells fits in int32
_MOST_FLOATS = 2**23  # per voxel


def _key_layout(grid: Grid) -> tuple[int, int, int]:
    """Returns the bit positions of y and z in a key, and the upper bound of the keys."""
    y_shift = (grid.sides[0] - 1).bit_length()
    z_shift = y_shift + (grid.sides[1] - 1).bit_length()
    return y_shift, z_shift, grid.sides[2] << z_shift


def _declines_cloud(points: Tensor, voxel_size: list[float], bounds: list[float]) -> str | None:
    if sum(grid_of(voxel_size, bounds).sides) + 3 > _EDGES:
        return f"it takes grids whose sides add up to at most {_EDGES - 3} cells"
    return "it takes at most 2^28 points" if len(points) > _MOST_POINTS else None


def _declines(
    points: Tensor, voxel_size: list[float], bounds: list[float], max_points: int
) -> str | None:
    if _key_layout(grid_of(voxel_size, bounds))[2] > MAX_INT32_BOUND:
        return "it takes grids whose cells fit keys of 31 bits"
    if max_points > _POINTS or max_points * points.shape[1] > _MOST_FLOATS:
        return f"it takes voxels of at most {_POINTS} points and 2^23 numbers"
    return _declines_cloud(points, voxel_size, bounds)


def _locate(out: Tensor, points: Tensor, grid: Grid) -> None:
    from ascend_ops.npu.fused.kernels.voxelize import locate

    points = dense_floats(points if points.shape[1] <= _COLUMNS else points[:, :3])
    table = upload(grid_table(grid), points).view(torch.float32)
    keys = (1, *_key_layout(grid)) if out.dim() == 1 else (0, 0, 0, 0)
    arguments = out.view(torch.int32), points, table, len(table), *points.shape, *keys
    tiles = math.ceil(len(points) / _POINTS)
    launch(locate, tiles, *arguments, TILE=_POINTS, COLUMNS=_COLUMNS, EDGES=_EDGES)


@fused_route(VOXEL_CELLS, declines=_declines_cloud)
def _voxel_cells(out: Tensor, points: Tensor, voxel_size: list[float], bounds: list[float]) -> None:
    if len(points) > 0:
        _locate(out, points, grid_of(voxel_size, bounds))


@fused_route(VOXELIZE, declines=_declines)
@fused_route(PADDED_VOXELIZE, declines=_declines)
def _voxelize(
    out: tuple[Tensor, ...],
    points: Tensor,
    voxel_size: list[float],
    bounds: list[float],
    max_points: int,
    max_voxels: int,
) -> None:
    from ascend_ops.npu.fused.kernels.voxelize import fill_voxels, mark_runs

    (rows, columns), grid = points.shape, grid_of(voxel_size, bounds)
    if 0 in (rows, max_voxels):
        return pad(out, 0)
    points = dense_floats(points)
    keys = points.new_empty(rows)
    _locate(keys, points, grid)
    keys, order = keys.sort(stable=True)

    tiles = math.ceil(rows / _POINTS)
    sizes = [rows, 3], [rows], [min(tiles, core_count(points.device))]
    firsts, cells, counts, runs = torch.empty_like(keys), *map(out[1].new_empty, sizes)
    arguments = firsts, cells, counts, runs, keys, order.view(torch.float32), rows, max_points
    launch(mark_runs, tiles, *arguments, *_key_layout(grid), TILE=_POINTS)
    starts = firsts.sort().indices
    table = points.new_empty(rows + math.ceil(_WIDTH / columns), columns)
    torch.index_select(points, 0, order, out=table[:rows])

    length = voxel_rows(out, runs.sum(dtype=torch.int32), min(rows, max_voxels))
    if length == 0:
        return None
    voxels, starts = out[0][:length], starts[:length]
    torch.index_select(cells, 0, starts, out=out[1][:length])
    torch.index_select(counts, 0, starts, out=out[2][:length])
    floats = voxels if voxels.dtype is torch.float32 else table.new_empty(voxels.shape)
    filling = floats, table, starts, out[2], length, columns, max_points * columns
    launch(fill_voxels, math.ceil(length / _VOXELS), *filling, TILE=_VOXELS, WIDTH=_WIDTH)
    if floats is not voxels:
        voxels.copy_(floats)
    return pad(out[:3], length)
