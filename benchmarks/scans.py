"""Point clouds shaped like a LiDAR's, and the grids that real models put them in."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class Grid(NamedTuple):
    """The arguments of `voxelize` after the points."""

    voxel_size: tuple[float, float, float]
    bounds: tuple[float, float, float, float, float, float]
    max_points: int
    max_voxels: int

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        """(z, y, x)"""
        spans = [high - low for low, high in zip(self.bounds[:3], self.bounds[3:], strict=True)]
        return tuple(round(spans[axis] / self.voxel_size[axis]) for axis in (2, 1, 0))


CENTERPOINT = Grid((0.1, 0.1, 0.2), (-51.2, -51.2, -5.0, 51.2, 51.2, 3.0), 10, 120_000)
PILLARS = Grid((0.25, 0.25, 8.0), (-50.0, -50.0, -5.0, 50.0, 50.0, 3.0), 64, 40_000)
SECOND = Grid((0.05, 0.05, 0.1), (0.0, -40.0, -3.0, 70.4, 40.0, 1.0), 5, 40_000)

_GROUND = -1.8  # metres below the sensor
_RINGS, _SWEEPS = 32, 10
_STEP = 0.12  # metres that the sensor moves between sweeps


def objects(count: int = 100, seed: int = 0) -> Tensor:
    """Returns [count, 7] boxes of cars: centre, sizes and yaw. `scan` sees the first 100."""
    u = torch.rand(count, 6, generator=torch.Generator().manual_seed(seed))
    distance, bearing = 8 + 42 * u[:, 0].sqrt(), 2 * math.pi * u[:, 1]
    sizes = torch.tensor([3.8, 1.6, 1.4]) * (1 + 0.4 * u[:, 2:5])
    centres = [distance * bearing.cos(), distance * bearing.sin(), _GROUND + sizes[:, 2] / 2]
    return torch.cat([torch.stack(centres, 1), sizes, 2 * math.pi * u[:, 5:]], 1)


def scan(count: int = 278_000, columns: int = 5, seed: int = 0) -> Tensor:
    """Returns [count, columns] points: ten sweeps of 32 rings over ground, cars and buildings.

    Points come in the order of firing. The columns after x, y and z are random.
    """
    generator = torch.Generator().manual_seed(seed)
    shot = torch.arange(count, dtype=torch.float64)
    turns = (shot // _RINGS) * (_RINGS * _SWEEPS / max(count, 1))
    bearing = (2 * math.pi * turns.frac()).float()
    slope = torch.deg2rad(-30 + (shot % _RINGS) * (40 / (_RINGS - 1))).tan().float()
    rays = torch.stack([bearing.cos(), bearing.sin(), slope], 1)
    origins = torch.zeros(count, 3)
    origins[:, 0] = -_STEP * turns.floor()
    walls = 15 + 45 * torch.rand(48, generator=generator)
    reach = walls[(turns.frac() * len(walls)).long()]
    reach = torch.where(slope < 0, reach.minimum(_GROUND / slope), reach)
    for box in objects(seed=seed):
        reach = reach.minimum(_distance_to(box, origins, rays))
    reach = reach + 0.02 * torch.randn(count, generator=generator)
    others = torch.rand(count, columns - 3, generator=generator)
    return torch.cat([origins + reach[:, None] * rays, others], 1)


def one_cell(count: int = 278_000, columns: int = 5, seed: int = 0) -> Tensor:
    """Returns [count, columns] points that share one cell in each of the grids above."""
    points = torch.rand(count, columns, generator=torch.Generator().manual_seed(seed))
    points[:, :3] = 0.01 + 0.03 * points[:, :3]
    return points


def cells_of(points: Tensor, grid: Grid = CENTERPOINT) -> Tensor:
    """Returns the int64 cells [P, 3] of the points in the grid, as (z, y, x), in plain torch."""
    cells = (points[:, :3] - torch.tensor(grid.bounds[:3])) / torch.tensor(grid.voxel_size)
    cells = cells.floor().long().flip(1)
    return cells[((cells >= 0) & (cells < torch.tensor(grid.spatial_shape))).all(1)]


@functools.cache
def sites(count: int, coarseness: int = 1) -> tuple[Tensor, list[int]]:
    """Returns the first `count` voxels of some scans as (batch, z, y, x), and the spatial shape.

    They come in the order in which `voxelize` finds them.
    """
    parts: list[Tensor] = []
    while sum(map(len, parts)) < count:
        cells = cells_of(scan(seed=len(parts))) // coarseness
        firsts = np.sort(np.unique(cells.numpy(), axis=0, return_index=True)[1])
        parts.append(F.pad(cells[firsts], (1, 0), value=len(parts)))
    shape = [size // coarseness for size in CENTERPOINT.spatial_shape]
    return torch.cat(parts)[:count].int(), shape


def _distance_to(box: Tensor, origins: Tensor, rays: Tensor) -> Tensor:
    """Returns the distance along each ray, or infinity for a ray that misses."""
    cos, sin = box[6].cos(), box[6].sin()
    turn = torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    start, step = (origins - box[:3]) @ turn, rays @ turn
    low, high = (-box[3:6] / 2 - start) / step, (box[3:6] / 2 - start) / step
    enters, leaves = low.minimum(high).amax(1), low.maximum(high).amin(1)
    return torch.where((enters > 0) & (enters < leaves), enters, math.inf)
