"""The voxel operators. TopK, which is stable by definition, sorts the points by cell."""

from collections.abc import Sequence

import numpy as np

from ascend_ops.meta.voxelize import Grid, grid_of
from ascend_ops.onnx.export._nodes import (
    END,
    DataType,
    Value,
    as_vector,
    axes,
    cast,
    columns,
    compute_dtype,
    constant,
    op,
    shape_of,
    slice_axis,
)
from ascend_ops.onnx.export._table import translates
from ascend_ops.shared.cell_edges import cell_edges

FLOAT, INT32, INT64 = DataType.FLOAT, DataType.INT32, DataType.INT64


@translates("ascend_ops::voxel_cells", lowest_opset=14)
def _voxel_cells(points: Value, voxel_size: Sequence[float], bounds: Sequence[float]) -> Value:
    return op.Cast(_cells(points, grid_of(voxel_size, bounds)), to=INT32)


@translates("ascend_ops::voxelize", lowest_opset=14)
def _voxelize(
    points: Value,
    voxel_size: Sequence[float],
    bounds: Sequence[float],
    max_points: int | Value,
    max_voxels: int | Value,
) -> tuple[Value, Value, Value]:
    grid = grid_of(voxel_size, bounds)
    *results, count = _voxels(points, grid, max_points, max_voxels, is_padded=False)
    voxels, cells, counts = (slice_axis(result, 0, 0, as_vector(count)) for result in results)
    return voxels, cells, counts


@translates("ascend_ops::padded_voxelize", lowest_opset=14)
def _padded_voxelize(
    points: Value,
    voxel_size: Sequence[float],
    bounds: Sequence[float],
    max_points: int | Value,
    max_voxels: int | Value,
) -> tuple[Value, Value, Value, Value]:
    grid = grid_of(voxel_size, bounds)
    return _voxels(points, grid, max_points, max_voxels, is_padded=True)


def _cells(points: Value, grid: Grid) -> Value:
    """Returns the int64 cells [P, 3].

    It avoids Div, which a runtime may round differently or turn into a multiplication.
    """
    lows, sizes, sides = (np.array(each[::-1]) for each in grid)
    edges = cell_edges(grid)
    firsts, lasts = (constant([each[end] for each in edges], FLOAT) for end in (0, -1))
    zyx = cast(columns(points, 2, 1, 0), points.dtype, FLOAT)
    fits = op.And(op.Not(op.Less(zyx, firsts)), op.Less(zyx, lasts))
    is_inside = op.And(op.And(columns(fits, 0), columns(fits, 1)), columns(fits, 2))
    zyx = op.Where(is_inside, zyx, firsts)
    quotients = op.Mul(op.Sub(zyx, constant(lows, FLOAT)), constant(1 / sizes, FLOAT))
    nearest = op.Cast(op.Add(quotients, constant(0.5, FLOAT)), to=INT64)
    places = op.Add(nearest, constant((sides + 1).cumsum() - sides - 1))
    is_before = op.Less(zyx, op.Gather(constant(np.concatenate(edges), FLOAT), places))
    return op.Where(is_inside, op.Sub(nearest, op.Cast(is_before, to=INT64)), constant(-1))


def _voxels(
    points: Value, grid: Grid, max_points: int | Value, max_voxels: int | Value, is_padded: bool
) -> tuple[Value, Value, Value, Value]:
    """Returns the voxels, cells, counts and the number of voxels.

    There are `max_voxels` rows if `is_padded`, and otherwise no more rows than points.
    """
    # Row 0 is an extra point outside the grid. It pads the results, and sorts first.
    one_row, dtype, one = constant([1, 0, 0, 0]), compute_dtype(points), constant([1])
    table = op.Pad(cast(points, points.dtype, dtype), one_row)
    cells = op.Pad(_cells(points, grid), one_row, constant(-1))
    rows = op.Add(shape_of(points, [0]), one)
    z, y, x = (op.Gather(cells, constant(axis), axis=1) for axis in range(3))
    width, height, _ = map(constant, grid.sides)
    keys = op.Add(op.Mul(op.Add(op.Mul(z, height), y), width), x)
    keys, order = op.TopK(keys, rows, largest=False)

    # A run is a group of points in one cell. There are as many runs as rows, and the unused ones
    # start at the end and are empty.
    begins = op.Less(slice_axis(op.Concat(constant([-END]), keys, axis=0), 0, 0, -1), keys)
    starts, _ = op.TopK(op.Where(begins, _range(rows), rows), rows, largest=False)
    lengths = op.Sub(op.Gather(_append(starts, rows), op.Add(_range(rows), one)), starts)
    _, runs = op.TopK(op.Gather(_append(order, rows), starts), rows, largest=False)
    runs = op.Gather(runs, op.Add(_range(op.Min(op.Sub(rows, one), as_vector(max_voxels))), one))
    starts = op.Gather(op.Where(op.Less(starts, rows), starts, constant(0)), runs)
    counts = op.Min(op.Gather(lengths, runs), as_vector(max_points))
    if is_padded:
        missing = op.Max(op.Sub(as_vector(max_voxels), op.Sub(rows, one)), constant([0]))
        at_the_end = op.Concat(constant([0]), missing, axis=0)
        starts, counts = op.Pad(starts, at_the_end), op.Pad(counts, at_the_end)

    slots = _range(as_vector(max_points))
    is_filled = op.Less(slots, op.Unsqueeze(counts, axes(1)))
    places = op.Where(is_filled, op.Add(op.Unsqueeze(starts, axes(1)), slots), constant(0))
    return (
        cast(op.Gather(table, op.Gather(order, places)), dtype, points.dtype),
        op.Cast(op.Gather(cells, op.Gather(order, starts)), to=INT32),
        op.Cast(counts, to=INT32),
        op.ReduceSum(op.Min(counts, one), axes(0), keepdims=0),
    )


def _range(length: Value) -> Value:
    return op.Range(constant(0), op.Squeeze(length, axes(0)), constant(1))


def _append(vector: Value, last: Value) -> Value:
    return op.Concat(vector, last, axis=0)
