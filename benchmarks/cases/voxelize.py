"""The voxel operators beside spconv's CPU build, which keeps an int32 for each cell of the grid."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from cumm import tensorview
from interfaces import Usage
from measure import Case
from scans import CENTERPOINT, PILLARS, SECOND, Grid, one_cell, scan
from spconv.pytorch.utils import PointToVoxel
from spconv.utils import Point2VoxelCPU3d
from torch import Tensor

import ascend_ops
from ascend_ops.patches.mmcv import voxels as mmcv
from ascend_ops.testing import Call


def voxel_case(name: str, points: Tensor, grid: Grid = CENTERPOINT) -> Case:
    size, bounds, max_points, max_voxels = grid
    settings = list(size), list(bounds), points.shape[1], max_voxels, max_points
    peer, in_place = PointToVoxel(*settings), Point2VoxelCPU3d(*settings)
    view = tensorview.from_numpy(points.numpy())
    return Case(
        "voxelize",
        name,
        lambda: ascend_ops.voxelize(points, *grid),
        {"spconv": lambda: peer(points)},
        # Its results are views of buffers that the next call overwrites.
        {"spconv, in its own buffers": lambda: in_place.point_to_voxel(view)},
    )


def cells_case(name: str, points: Tensor) -> Case:
    size, bounds = CENTERPOINT[:2]
    low, step = torch.tensor(bounds[:3]), torch.tensor(size)
    sides = torch.tensor(CENTERPOINT.spatial_shape)

    def in_torch() -> Tensor:
        cells = ((points[:, :3] - low) / step).floor().int().flip(1)
        return cells.masked_fill(((cells < 0) | (cells >= sides)).any(1, keepdim=True), -1)

    return Case(
        "voxel_cells",
        name,
        lambda: ascend_ops.voxel_cells(points, size, bounds),
        {"torch": in_torch},
    )


def headline() -> Iterator[Case]:
    points = scan()
    yield replace(voxel_case("278000 points", points), targets={"peer": 5})
    yield voxel_case("pillars", points, PILLARS)
    yield cells_case("278000 points", points)


def tiny() -> Iterator[Case]:
    small = Grid((8, 8, 8), PILLARS.bounds, 2, 4)
    yield voxel_case("tiny", scan(4), small)
    yield cells_case("tiny", scan(4))


def cliffs() -> Iterator[Case]:
    points = scan()
    yield voxel_case("one cell", one_cell())
    yield voxel_case("shuffled", points[torch.randperm(len(points))])
    yield voxel_case("too many voxels", points[:, :4].contiguous(), SECOND)
    yield voxel_case("3 columns", points[:, :3].contiguous())
    yield voxel_case("64 columns", scan(50_000, 64))


def growth(factor: int) -> Iterator[Case]:
    count = 278_000 * factor
    yield voxel_case("points of a scan", scan(count), CENTERPOINT._replace(max_voxels=count))
    yield voxel_case("points in one cell", one_cell(count))


def usages() -> Iterator[Usage]:
    for name, count in ("small", 900), ("large", 130_000):
        points, grid = scan(count, 4), Grid((0.2, 0.2, 0.4), CENTERPOINT.bounds, 7, count // 2)
        peer = PointToVoxel(*map(list, grid[:2]), 4, grid.max_voxels, grid.max_points)
        yield Usage(
            "voxelize",
            Call(name, points, *grid),
            "spconv",
            lambda points, *_, peer=peer: peer(points),
            has_gradient=False,
            can_be_traced=False,
            mmcv=partial(mmcv.voxelization, points, *grid),
        )
