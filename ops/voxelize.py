"""voxelize, padded_voxelize and voxel_cells: group points by the cell of a grid."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat, SupportsIndex

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library import (
    Operator,
    as_float,
    as_int,
    blocks,
    check_tensor,
    cpu,
    fx_node,
    has_proxy,
)
from ascend_ops.library.arguments import is_sequence
from ascend_ops.library.batching import sample_by_sample
from ascend_ops.meta import voxelize as rules
from ascend_ops.meta.voxelize import Grid, grid_of
from ascend_ops.nms import NMS

_DIGIT = 2**16  # a row number is split into a multiple of this and a rest, both exact in float32
_MOST_LISTS = 8  # kMostLists of the CPU kernels


def voxelize(
    points: Tensor,
    voxel_size: Sequence[SupportsFloat],
    bounds: Sequence[SupportsFloat],
    max_points: SupportsIndex,
    max_voxels: SupportsIndex,
) -> tuple[Tensor, Tensor, Tensor]:
    """Group the points that :func:`voxel_cells` puts in the same cell.

    Voxels come in the order of their first points, and each keeps its first points in order.
    Gradients flow back to the points as they do through indexing.

    Args:
        points (Tensor[P, D]): rows that start with (x, y, z), of any float dtype.
        voxel_size: the size of a cell, as (x, y, z).
        bounds: the grid's lower bounds (x, y, z), followed by its upper bounds.
        max_points: how many points each voxel is cut or padded to.
        max_voxels: the most voxels to return. Later points still join the existing voxels.

    Returns:
        The voxels ``[V, max_points, D]``, padded with 0; their int32 cells ``[V, 3]`` as
        (z, y, x); and the int32 number of points that each voxel kept.
    """
    arguments = points, voxel_size, bounds, max_points, max_voxels
    if has_proxy(*arguments):
        return fx_node(voxelize, *arguments)
    return VOXELIZE.fast_call(*_voxel_arguments("voxelize", *arguments))


def padded_voxelize(
    points: Tensor,
    voxel_size: Sequence[SupportsFloat],
    bounds: Sequence[SupportsFloat],
    max_points: SupportsIndex,
    max_voxels: SupportsIndex,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Run :func:`voxelize` with ``max_voxels`` rows, so that no size depends on the data.

    The arguments are those of :func:`voxelize`.

    Returns:
        The voxels, cells and counts, padded with 0, -1 and 0, and the number of voxels as a 0-d
        int64 tensor.
    """
    arguments = points, voxel_size, bounds, max_points, max_voxels
    if has_proxy(*arguments):
        return fx_node(padded_voxelize, *arguments)
    return PADDED_VOXELIZE.fast_call(*_voxel_arguments("padded_voxelize", *arguments))


def voxel_cells(
    points: Tensor, voxel_size: Sequence[SupportsFloat], bounds: Sequence[SupportsFloat]
) -> Tensor:
    """Return each point's grid cell, computed as ``floor((point - low) / size)`` in float32.

    The grid has ``round((high - low) / size)`` cells along each axis. The arguments are those of
    :func:`voxelize`.

    Returns:
        int32 ``[P, 3]`` as (z, y, x), with a row of -1 for a point that is outside the grid or
        not finite.
    """
    if has_proxy(points, voxel_size, bounds):
        return fx_node(voxel_cells, points, voxel_size, bounds)
    return VOXEL_CELLS.fast_call(*_cloud_arguments("voxel_cells", points, voxel_size, bounds))


def _cloud_arguments(op: str, points: Tensor, voxel_size: Any, bounds: Any) -> tuple[Any, ...]:
    check_tensor(op, "points", points)
    return points, _as_floats(op, "voxel_size", voxel_size), _as_floats(op, "bounds", bounds)


def _voxel_arguments(
    op: str, points: Tensor, voxel_size: Any, bounds: Any, max_points: Any, max_voxels: Any
) -> tuple[Any, ...]:
    return (
        *_cloud_arguments(op, points, voxel_size, bounds),
        as_int(op, "max_points", max_points, symbolic=True),
        as_int(op, "max_voxels", max_voxels, symbolic=True),
    )


def _as_floats(op: str, name: str, values: Any) -> list[float]:
    if not is_sequence(values):
        raise TypeError(f"{op}: {name} must be a list, tuple or array of numbers, got {values!r}")
    return [as_float(op, name, value) for value in values]


def cells_reference(points: Tensor, voxel_size: list[float], bounds: list[float]) -> Tensor:
    xyz = points[:, :3].float()
    lows, sizes, sides = xyz.new_tensor(grid_of(voxel_size, bounds))
    cells = ((xyz - lows) / sizes).floor()  # by a tensor: torch may use a scalar's reciprocal
    is_inside = ((cells >= 0) & (cells < sides)).all(1, keepdim=True)
    return torch.where(is_inside, cells, -1).int().flip(1)


def reference(
    points: Tensor, voxel_size: list[float], bounds: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, Tensor, Tensor]:
    width, height, _ = grid_of(voxel_size, bounds).sides
    cells = cells_reference(points, voxel_size, bounds)
    z, y, x = cells.long().unbind(1)
    rows = (z >= 0).nonzero()[:, 0]
    keys, order = ((z * height + y) * width + x)[rows].sort(stable=True)
    rows, lengths = rows[order], keys.unique_consecutive(return_counts=True)[1]
    starts = lengths.cumsum(0) - lengths
    runs = rows[starts].argsort()[:max_voxels]
    starts, counts = starts[runs], lengths[runs].clamp(max=max_points)
    slots = torch.arange(max_points, device=points.device)
    places = torch.where(slots < counts[:, None], starts[:, None] + slots + 1, 0)
    return F.pad(points[rows], (0, 0, 1, 0))[places], cells[rows[starts]], counts.int()


def padded_reference(max_voxels: int, **arguments: Any) -> tuple[Tensor, ...]:
    voxels, cells, counts = reference(max_voxels=max_voxels, **arguments)
    missing = max_voxels - len(counts)
    return (
        F.pad(voxels, (0, 0, 0, 0, 0, missing)),
        F.pad(cells, (0, 0, 0, missing), value=-1),
        F.pad(counts, (0, missing)),
        counts.new_full((), len(counts), dtype=torch.int64),
    )


def _fake(points: Tensor, max_points: int, **arguments: Any) -> tuple[Tensor, ...]:
    rules.voxelize(points, max_points=max_points, **arguments)
    if points.is_meta:
        raise ValueError(
            "voxelize: points must hold data, which sets the result's size, got a meta tensor"
        )
    count: Any = torch.library.get_ctx().new_dynamic_size()
    return rules.empty_voxels(points, count, max_points)


def _by_indexing(op: Callable[..., Any], points: Tensor, **settings: Any) -> tuple[Tensor, ...]:
    """Voxelizes the row numbers and then indexes the points, so that autograd can follow."""
    xyz = points.detach()[:, :3].float()
    # Rows count from 1, since 0 is padding. Unlike arange, this also works for a DTensor.
    rows = torch.ones_like(xyz[:, 0], dtype=torch.int32).cumsum(0, dtype=torch.int32)
    low = rows.bitwise_and(rows.new_full([1], _DIGIT - 1))
    digits = (rows - low)[:, None].float(), low[:, None].float()
    voxels, *others = op(torch.cat([xyz, *digits], 1), *settings.values())
    places = voxels[..., 3].int() + voxels[..., 4].int()
    table = torch.cat([points.new_zeros(1, points.shape[1]), points])
    return table.index_select(0, places.flatten()).view(*places.shape, points.shape[1]), *others


_CLOUD = "Tensor points, float[] voxel_size, float[] bounds"
_LIMITS = "SymInt max_points, SymInt max_voxels"
_NO_GE_NODE = {"torchair": "no GE node is known to round the quotients as we do"}

VOXEL_CELLS = Operator(
    f"ascend_ops::voxel_cells({_CLOUD}) -> Tensor",
    rules.voxel_cells,
    cells_reference,
    refuses=_NO_GE_NODE,
)
VOXELIZE = Operator(
    f"ascend_ops::voxelize({_CLOUD}, {_LIMITS}) -> (Tensor, Tensor, Tensor)",
    rules.voxelize,
    reference,
    _fake,
    refuses=NMS.refuses,
)
PADDED_VOXELIZE = Operator(
    f"ascend_ops::padded_voxelize({_CLOUD}, {_LIMITS}) -> (Tensor, Tensor, Tensor, Tensor)",
    rules.padded_voxelize,
    padded_reference,
    refuses=_NO_GE_NODE,
)
VOXEL_CELLS.derivatives(of=[])
VOXELIZE.differentiate_as(functools.partial(_by_indexing, VOXELIZE.op))
PADDED_VOXELIZE.differentiate_as(functools.partial(_by_indexing, PADDED_VOXELIZE.op))


@VOXEL_CELLS.vmap
def _cells_vmap(size: int, batched: set[str], points: Tensor, **grid: Any) -> Tensor:
    return VOXEL_CELLS.fast_call(points.flatten(0, 1), *grid.values()).unflatten(
        0, points.shape[:2]
    )


@PADDED_VOXELIZE.vmap
def _padded_vmap(size: int, batched: set[str], **arguments: Any) -> tuple[Tensor, ...]:
    return sample_by_sample(PADDED_VOXELIZE, size, batched, arguments)


@VOXEL_CELLS.cpu_kernel
def _cells_on_cpu(
    out: Tensor, points: Tensor, voxel_size: list[float], bounds: list[float]
) -> None:
    cpu.kernels.voxel_cells(cpu.width, out, _xyz(points), *grid_of(voxel_size, bounds))


@VOXELIZE.cpu_kernel
def _on_cpu(
    out: tuple[Tensor, Tensor, Tensor],
    points: Tensor,
    voxel_size: list[float],
    bounds: list[float],
    max_points: int,
    max_voxels: int,
) -> None:
    (voxels, cells, counts), room = out, min(points.shape[0], max_voxels)
    grid = grid_of(voxel_size, bounds)
    members, count = _list_voxels(
        cells.resize_(room, 3), counts.resize_(room), points, grid, max_points
    )
    cells.resize_(count, 3)
    counts.resize_(count)
    # The number of voxels varies between scans. Rounding it up lets them reuse each other's memory.
    # The extra rows are filled too, since torch.save would store their old contents.
    step, shape = 1 << max(count.bit_length() - 5, 0), voxels.shape[1:]
    blocks.reuse_memory(voxels.resize_(-(-count // step) * step, *shape))
    cpu.kernels.fill_voxels(cpu.width, voxels, points.contiguous(), members)
    voxels.resize_(count, *shape)


@PADDED_VOXELIZE.cpu_kernel
def _padded_on_cpu(
    out: tuple[Tensor, Tensor, Tensor, Tensor],
    points: Tensor,
    voxel_size: list[float],
    bounds: list[float],
    max_points: int,
) -> None:
    members, count = _list_voxels(out[1], out[2], points, grid_of(voxel_size, bounds), max_points)
    cpu.kernels.fill_voxels(cpu.width, out[0], points.contiguous(), members)
    out[3].fill_(count)


PADDED_VOXELIZE.reuses_memory = True


def _list_voxels(
    cells: Tensor, counts: Tensor, points: Tensor, grid: Grid, max_points: int
) -> tuple[Tensor, int]:
    """Fills `cells` and `counts`. Returns the list of kept points and the number of voxels."""
    members = counts.new_empty((_MOST_LISTS + points.shape[0], 2))
    arguments = members, cells, counts, _xyz(points), *grid, max_points
    return members, cpu.kernels.list_voxels(cpu.width, *arguments)


def _xyz(points: Tensor) -> Tensor:
    return points if points.dtype is torch.float32 else points[:, :3].float()
