"""The stock routes of voxelize, padded_voxelize and voxel_cells. The device does no division."""

import functools

import numpy as np
import torch
from torch import Tensor

from ascend_ops.meta.voxelize import Grid, grid_of
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.key_runs import bounded, find_runs, key_dtype, sort_keys
from ascend_ops.npu.transfers import upload
from ascend_ops.shared.cell_edges import cell_edges
from ascend_ops.voxelize import PADDED_VOXELIZE, VOXEL_CELLS, VOXELIZE

TABLE_HEAD = 18


@functools.lru_cache(maxsize=8)
def grid_table(grid: Grid) -> Tensor:
    """Returns the grid as int32 words, so that it can be uploaded in one transfer.

    The first TABLE_HEAD words hold, each for z, y and x: the lower bounds, the reciprocals of the
    voxel sizes, the first edges, the last edges, the numbers of cells, and where each axis starts
    among the edges. The cell edges follow.
    """
    lows, sizes, sides = (each[::-1] for each in grid)
    edges = cell_edges(grid)
    firsts, lasts = ([each[end] for each in edges] for end in (0, -1))
    offsets = 0, sides[0] + 1, sides[0] + sides[1] + 2
    head = np.array([lows, np.reciprocal(sizes), firsts, lasts], np.float32).view(np.int32)
    parts = head.ravel(), np.array([*sides, *offsets], np.int32), *(e.view(np.int32) for e in edges)
    return torch.from_numpy(np.concatenate(parts))


def _cells(points: Tensor, grid: Grid) -> Tensor:
    """Returns each point's cell as [3, P] int32 rows of z, y and x, or -1 outside the grid."""
    table = upload(grid_table(grid), points)
    lows, reciprocals, firsts, lasts = table.view(torch.float32)[:12].view(4, 3, 1)
    sides, offsets = table[12:TABLE_HEAD].view(2, 3, 1)
    zyx = torch.stack([points[:, axis] for axis in (2, 1, 0)]).float()
    nearest = (zyx - lows).mul_(reciprocals).add_(0.5).int().clamp_(min=0).minimum(sides)
    edges = table.view(torch.float32)[TABLE_HEAD:].index_select(0, (nearest + offsets).view(-1))
    cells = nearest.sub_((zyx < edges.view_as(zyx)).int())
    is_inside = ((zyx >= firsts) & (zyx < lasts)).all(0)
    return cells.add_(1).mul_(is_inside.int()).sub_(1)


@VOXEL_CELLS.route("stock", chips=ALL_BUT_310B)
def _voxel_cells(out: Tensor, points: Tensor, voxel_size: list[float], bounds: list[float]) -> None:
    if len(points) > 0:
        out.copy_(_cells(points, grid_of(voxel_size, bounds)).t())


@VOXELIZE.route("stock", chips=ALL_BUT_310B)
@PADDED_VOXELIZE.route("stock", chips=ALL_BUT_310B)
def _voxelize(
    out: tuple[Tensor, ...],
    points: Tensor,
    voxel_size: list[float],
    bounds: list[float],
    max_points: int,
    max_voxels: int,
) -> None:
    rows, grid = len(points), grid_of(voxel_size, bounds)
    if 0 in (rows, max_voxels):
        return pad(out, 0)
    cells = _cells(points, grid)
    z, y, x = cells.to(key_dtype(grid.cells))
    keys = (z * grid.sides[1] + y).mul_(grid.sides[0]).add_(x)
    runs = find_runs(bounded(keys, grid.cells), grid.cells)

    # Row P is an extra point that pads the results. It counts as the first point of an empty run.
    order = torch.cat([runs.order.int(), runs.ids.new_full([1], rows)])
    starts, lengths = runs.starts[:-1], runs.starts[1:] - runs.starts[:-1]
    firsts = order.index_select(0, (starts - rows).mul_(lengths.clamp(max=1)).add_(rows))
    firsts, chosen = sort_keys(firsts, rows)
    length = voxel_rows(out, runs.count, min(rows, max_voxels))
    if length == 0:
        return None

    voxels, voxel_cells, counts = (result[:length] for result in out[:3])
    torch.clamp(lengths.index_select(0, chosen[:length]), max=max_points, out=counts)
    slots = torch.arange(max_points, dtype=torch.int32, device=points.device)
    places = starts.index_select(0, chosen[:length]).sub_(rows)[:, None] + slots
    places.mul_((counts[:, None] - slots).clamp_(0, 1)).add_(rows)
    table = torch.cat([points, points.new_zeros(1, points.shape[1])])
    torch.index_select(table, 0, order.index_select(0, places.view(-1)), out=voxels.flatten(0, 1))
    cells = torch.cat([cells.t(), cells.new_full([1, 3], -1)])
    torch.index_select(cells, 0, firsts[:length], out=voxel_cells)
    return pad(out[:3], length)


def voxel_rows(out: tuple[Tensor, ...], runs: Tensor, most: int) -> int:
    """Returns how many result rows to compute. For voxelize, it waits and resizes the results."""
    if len(out) == 4:
        out[3].copy_(runs.clamp(max=most))
        return most
    length = min(int(runs), most)
    for result in out:
        result.resize_(length, *result.shape[1:])
    return length


def pad(out: tuple[Tensor, ...], start: int) -> None:
    """Pads the results from row `start` on, and sets the count to `start` if `out` has one."""
    for result, padding in zip(out, (0, -1, 0, start), strict=False):
        if (rest := result[start:] if result.dim() else result).numel() > 0:
            rest.fill_(padding)
