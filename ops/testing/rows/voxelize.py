"""The rows of voxelize, padded_voxelize and voxel_cells."""

from collections.abc import Callable, Iterator, Sequence
from math import inf, nan

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, layouts, name_of, normal

_GRID = (0.7, 0.9, 1.1), (-2.1, -1.8, -1.1, 2.1, 1.8, 2.2)  # 6 by 4 by 3 cells
_KITTI = (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1)  # over 2^26 cells


@np.errstate(all="ignore")
def _cells(points: np.ndarray, voxel_size: Sequence[float], bounds: Sequence[float]) -> np.ndarray:
    size, (low, high) = np.array(voxel_size, np.float32), np.array(bounds, np.float32).reshape(2, 3)
    cells = np.floor((points[:, :3].astype(np.float32) - low) / size)
    sides = np.floor(((high - low) / size).astype(float) + 0.5)
    cells[~((cells >= 0) & (cells < sides)).all(1)] = -1
    return cells[:, ::-1].astype(np.int32)


def _voxel_oracle(is_padded: bool) -> Callable[..., Expected]:
    def oracle(
        points: np.ndarray,
        voxel_size: Sequence[float],
        bounds: Sequence[float],
        max_points: int,
        max_voxels: int,
    ) -> Expected:
        members: dict[tuple[int, ...], list[int]] = {}
        for row, cell in enumerate(map(tuple, _cells(points, voxel_size, bounds).tolist())):
            if cell in members or (cell[0] >= 0 and len(members) < max_voxels):
                members.setdefault(cell, []).append(row)
        length = max_voxels if is_padded else len(members)
        sources, cells = np.full((length, max_points), -1), np.full((length, 3), -1, np.int32)
        for voxel, (cell, rows) in enumerate(members.items()):
            sources[voxel, : len(rows)], cells[voxel] = rows[:max_points], cell
        is_filled = sources >= 0
        voxels = np.zeros((length, max_points, points.shape[1]), points.dtype)
        voxels[is_filled] = points[sources[is_filled]]

        def pull_back(grad: np.ndarray) -> list[np.ndarray]:
            of_points = np.zeros(points.shape, grad.dtype)
            of_points[sources[is_filled]] = grad[is_filled]
            return [of_points]

        count = [np.array(len(members), np.int64)] if is_padded else []
        return [voxels, cells, is_filled.sum(1, dtype=np.int32), *count], pull_back

    return oracle


def on_edges(voxel_size: Sequence[float], bounds: Sequence[float], count: int) -> Tensor:
    """Returns [3 * count, 3] points within one float of a cell's edge, where rounding matters."""
    size, (low, high) = torch.tensor(voxel_size), torch.tensor(bounds).float().view(2, 3)
    shares = torch.rand(count, 3, generator=torch.Generator().manual_seed(0))
    shares[0], shares[1] = 0, 1
    edges = low + size * (shares * (high - low) / size).round()
    return torch.cat([edges, *(edges.nextafter(torch.tensor(way)) for way in (-inf, inf))])


def _clouds() -> Iterator[Call]:
    points = normal(300, 4)
    for dtype in FLOATS:
        yield Call(name_of(dtype), points.to(dtype), *_GRID)
    for layout, view in list(layouts(normal(70, 5)))[1:]:
        yield Call(layout, view, *_GRID)
    yield Call("no points", points[:0], *_GRID)
    yield Call("one point", points[:1] / 9, *map(np.array, _GRID))
    yield Call("all outside", points[:9] + 50, *_GRID)
    yield Call("one cell", normal(300, 19) / 9, (8, 8, 8), (-4, -4, -4, 4, 4, 4))
    yield Call("half a cell more", points[:60], (1, 1, 1), (-1, -1, -1, 1.5, 1.4, -0.5))
    yield Call("on the edges", on_edges(*_KITTI, 90), *_KITTI)
    widest = (0.1, 0.3, 0.7), (0, -3e3, 0, 104857.6, 2e3, 9e3)
    yield Call("2^20 cells wide", on_edges(*widest, 40), *widest)
    odd = points[:24].clone().abs() / 4
    for axis in range(3):
        odd[8 * axis : 8 * axis + 7, axis] = torch.tensor([nan, inf, -inf, 3e38, -1e20, -0.0, 5e9])
    odd[7::8, 3] = torch.tensor([nan, -inf, -0.0])
    yield Call("special values", odd, (1, 1, 1), (0, 0, 0, 2, 2, 2))


def _voxel_samples() -> Iterator[Call]:
    for call in _clouds():
        yield Call(call.name, *call.args, 3, 280)
    points = normal(300, 4)
    yield Call("few voxels", points, *_GRID, np.int64(12), np.int32(7))
    yield Call("one point each", points, *_GRID, max_points=1, max_voxels=40)
    yield Call("no voxels", points, *_GRID, 2, 0)


def _bad_clouds(*limits: int) -> Iterator[BadCall]:
    points, (size, bounds) = normal(5, 4), _GRID

    def bad(name: str, error: type[Exception], mentions: str, *arguments: object) -> BadCall:
        return BadCall(Call(name, *arguments, *limits), error, mentions)

    yield bad("a list of points", TypeError, "points .*got list", [[0.0] * 3], *_GRID)
    yield bad("integer points", TypeError, "points .*got torch.int32", points.int(), *_GRID)
    yield bad("two columns", ValueError, r"points .*got \[5, 2\]", points[:, :2], *_GRID)
    yield bad("a batch", ValueError, r"points .*got \[1, 5, 4\]", points[None], *_GRID)
    yield bad("one size", TypeError, "voxel_size .*got 0.1", points, 0.1, bounds)
    for wrong in ([1.0, 1.0], [1.0, 0.0, 1.0], [1.0, 1.0, nan]):
        yield bad(
            f"sizes {wrong}", ValueError, rf"voxel_size .*got \{wrong}", points, wrong, bounds
        )
    for name, ends in {
        "four bounds": [0.0, 0.0, 1.0, 1.0],
        "infinite bounds": [0.0, 0.0, 0.0, 1.0, 1.0, inf],
        "inverted bounds": [0.0, 9.0, 0.0, 9.0, 0.0, 9.0],
        "too many cells": [0.0, 0.0, 0.0, 9.0, 1e7, 9.0],
    }.items():
        yield bad(name, ValueError, rf"bounds .*got \{ends}", points, size, ends)


def _bad_voxel_calls() -> Iterator[BadCall]:
    yield from _bad_clouds(3, 9)
    for limits, error, mentions in (
        ((0, 9), ValueError, "max_points .*got 0"),
        ((2**31, 9), ValueError, "max_points .*got 2147483648"),
        ((3, -1), ValueError, "max_voxels .*got -1"),
        ((3, 9.0), TypeError, "max_voxels .*got 9.0"),
    ):
        yield BadCall(Call(f"limits {limits}", normal(5, 4), *_GRID, *limits), error, mentions)


def _examples(*limits: int) -> Iterator[Call]:
    yield Call("a few cells", normal(13, 4), (2, 2, 4), (-2, -2, -2, 2, 2, 2), *limits)


def _workloads(has_limits: bool = True) -> Iterator[Call]:
    """Yields point clouds that thin out with distance, for small voxels and for pillars."""
    bounds = (-51.2, -51.2, -5, 51.2, 51.2, 3)
    for name, count, size, limits in (
        ("voxels", 278_000, (0.1, 0.1, 0.2), (10, 120_000)),
        ("pillars", 30_000, (0.2, 0.2, 8), (32, 16_000)),
    ):
        points = normal(count, 5) * normal(count, 1, seed=1) * torch.tensor([12, 12, 0.3, 1, 1])
        yield Call(name, points, size, bounds, *(limits if has_limits else ()))


VOXELIZE = Row(
    ascend_ops.voxelize,
    _voxel_samples,
    _bad_voxel_calls,
    _voxel_oracle(is_padded=False),
    exact=True,
    examples=lambda: _examples(2, 3),
    workloads=_workloads,
    sized_by_data=True,
)
PADDED_VOXELIZE = Row(
    ascend_ops.padded_voxelize,
    _voxel_samples,
    _bad_voxel_calls,
    _voxel_oracle(is_padded=True),
    exact=True,
    examples=lambda: _examples(2, 6),
    workloads=_workloads,
)
VOXEL_CELLS = Row(
    ascend_ops.voxel_cells,
    _clouds,
    _bad_clouds,
    lambda *cloud: ([_cells(*cloud)], None),
    exact=True,
    differentiable=0,
    examples=_examples,
    workloads=lambda: _workloads(has_limits=False),
)
