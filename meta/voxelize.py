"""The shape rules of voxelize, padded_voxelize and voxel_cells."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS, check_dtype, exceeds, require

MAX_SIDE = 2**20  # in cells, so that three coordinates fit in a key of 60 bits
MAX_COUNT = 2**30  # the limit on points, on voxels, and on points per voxel
_SMALLEST_SIZE, _LARGEST_SIZE = 2.0**-126, 2.0**126  # a size and its reciprocal are normal floats


class Grid(NamedTuple):
    """Each field is (x, y, z). The floats are exact in float32."""

    lows: tuple[float, ...]
    sizes: tuple[float, ...]
    sides: tuple[int, ...]  # in cells

    @property
    def cells(self) -> int:
        return math.prod(self.sides)


def grid_of(voxel_size: Sequence[float], bounds: Sequence[float], op: str = "voxelize") -> Grid:
    return _grid(op, tuple(voxel_size), tuple(bounds))


@functools.lru_cache(maxsize=64)
@np.errstate(all="ignore")
def _grid(op: str, voxel_size: tuple[float, ...], bounds: tuple[float, ...]) -> Grid:
    if len(voxel_size) != 3 or not all(_SMALLEST_SIZE <= s <= _LARGEST_SIZE for s in voxel_size):
        raise ValueError(
            f"{op}: voxel_size must be 3 positive numbers, from 2^-126 to 2^126, "
            f"got {list(voxel_size)}"
        )
    sizes, ends = np.array(voxel_size, np.float32), np.array(bounds, np.float32)
    if len(bounds) != 6 or not np.isfinite(ends).all():
        raise ValueError(
            f"{op}: bounds must be 3 lows and then 3 highs, finite in float32, got {list(bounds)}"
        )
    sides = np.floor(((ends[3:] - ends[:3]) / sizes).astype(np.float64) + 0.5)
    if not ((sides >= 1) & (sides <= MAX_SIDE)).all():
        raise ValueError(
            f"{op}: bounds must span 1 to 2^20 cells of voxel_size along each axis, "
            f"got {list(bounds)}, which spans {sides.tolist()} cells of {list(voxel_size)}"
        )
    return Grid(tuple(ends[:3].tolist()), tuple(sizes.tolist()), tuple(map(int, sides)))


def voxel_cells(points: Tensor, voxel_size: list[float], bounds: list[float]) -> Tensor:
    _check_cloud("voxel_cells", points, voxel_size, bounds)
    return points.new_empty((points.shape[0], 3), dtype=torch.int32)


def voxelize(
    points: Tensor, voxel_size: list[float], bounds: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns results with no voxels, which kernels then lengthen.

    Room for the most voxels could be many times the size of the result.
    """
    _check_voxels("voxelize", points, voxel_size, bounds, max_points, max_voxels)
    return empty_voxels(points, 0, max_points)


def padded_voxelize(
    points: Tensor, voxel_size: list[float], bounds: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    op = "padded_voxelize"
    _check_voxels(op, points, voxel_size, bounds, max_points, max_voxels)
    if exceeds(max_voxels, MAX_COUNT):
        raise ValueError(f"{op}: max_voxels must be at most 2^30, got {max_voxels}")
    return *empty_voxels(points, max_voxels, max_points), points.new_empty((), dtype=torch.int64)


def empty_voxels(points: Tensor, rows: int, max_points: int) -> tuple[Tensor, Tensor, Tensor]:
    return (
        points.new_empty((rows, max_points, points.shape[1])),
        points.new_empty((rows, 3), dtype=torch.int32),
        points.new_empty((rows,), dtype=torch.int32),
    )


def _check_cloud(op: str, points: Tensor, voxel_size: list[float], bounds: list[float]) -> None:
    def message() -> str:
        return f"{op}: points must have shape [P, 3 or more], got {list(points.shape)}"

    check_dtype(op, "points", points, FLOATS)
    require(points.dim() == 2, message)
    require(points.shape[1] >= 3, message)
    grid_of(voxel_size, bounds, op)


def _check_voxels(
    op: str,
    points: Tensor,
    voxel_size: list[float],
    bounds: list[float],
    max_points: int,
    max_voxels: int,
) -> None:
    _check_cloud(op, points, voxel_size, bounds)
    if exceeds(points.shape[0], MAX_COUNT):
        raise ValueError(f"{op}: points must have at most 2^30 rows, got {points.shape[0]}")
    require(max_points >= 1, lambda: f"{op}: max_points must be 1 or more, got {max_points}")
    if exceeds(max_points, MAX_COUNT):
        raise ValueError(f"{op}: max_points must be at most 2^30, got {max_points}")
    require(max_voxels >= 0, lambda: f"{op}: max_voxels must be 0 or more, got {max_voxels}")
