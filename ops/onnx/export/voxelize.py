"""The voxel operators. TopK, which is stable by definition, sorts the points by cell."""

from collections.abc import Sequence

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
    slice_axis,
)
from ascend_ops.onnx.export._table import translates
from ascend_ops.onnx.export._target import TARGET

FLOAT, INT32, INT64 = DataType.FLOAT, DataType.INT32, DataType.INT64


@translates("ascend_ops::voxel_cells", lowest_opset=14)
def _voxel_cells(points: Value, voxel_size: Sequence[float], bounds: Sequence[float]) -> Value:
    return op.Cast(_cells("voxel_cells", points, grid_of(voxel_size, bounds)), to=INT32)


@translates("ascend_ops::voxelize", lowest_opset=14)
def _voxelize(
    points: Value,
    voxel_size: Sequence[float],
    bounds: Sequence[float],
    max_points: int | Value,
    max_voxels: int | Value,
) -> tuple[Value, Value, Value]:
    grid = grid_of(voxel_size, bounds)
    return _voxels("voxelize", points, grid, max_points, max_voxels, is_padded=False)[:3]


@translates("ascend_ops::padded_voxelize", lowest_opset=14)
def _padded_voxelize(
    points: Value,
    voxel_size: Sequence[float],
    bounds: Sequence[float],
    max_points: int | Value,
    max_voxels: int | Value,
) -> tuple[Value, Value, Value, Value]:
    grid = grid_of(voxel_size, bounds)
    return _voxels("padded_voxelize", points, grid, max_points, max_voxels, is_padded=True)


def _cells(name: str, points: Value, grid: Grid) -> Value:
    """[P, 3] int64."""
    if TARGET.get().cann:
        raise NotImplementedError(
            f"{name}: CANN's division may round otherwise, which would move points to other cells; "
            "call it outside the exported model"
        )
    lows, sizes, sides = (constant(each[::-1], FLOAT) for each in grid)
    zyx = cast(columns(points, 2, 1, 0), points.dtype, FLOAT)
    cells = op.Floor(op.Div(op.Sub(zyx, lows), sizes))
    fits = op.And(op.Greater(cells, constant(-1, FLOAT)), op.Less(cells, sides))
    is_inside = op.And(op.And(columns(fits, 0), columns(fits, 1)), columns(fits, 2))
    return op.Cast(op.Where(is_inside, cells, constant(-1, FLOAT)), to=INT64)


def _voxels(
    name: str,
    points: Value,
    grid: Grid,
    max_points: int | Value,
    max_voxels: int | Value,
    is_padded: bool,
) -> tuple[Value, Value, Value, Value]:
    # Row 0 is a new point outside the grid. It pads the results, and its run sorts first.
    one_row, dtype, one = constant([1, 0, 0, 0]), compute_dtype(points), constant([1])
    table = op.Pad(cast(points, points.dtype, dtype), one_row)
    cells = op.Pad(_cells(name, points, grid), one_row, constant(-1))
    z, y, x = (op.Gather(cells, constant(axis), axis=1) for axis in range(3))
    width, height, _ = map(constant, grid.sides)
    keys = op.Add(op.Mul(op.Add(op.Mul(z, height), y), width), x)
    keys, order = op.TopK(keys, _length(keys), largest=False)

    changes = op.Less(op.Concat(constant([-END]), keys, axis=0), _append(keys, END))
    edges = op.Squeeze(op.NonZero(changes), axes(0))
    starts = slice_axis(edges, 0, 0, -1)
    _, runs = op.TopK(op.Gather(order, starts), _length(starts), largest=False)
    runs = slice_axis(slice_axis(runs, 0, 1, END), 0, 0, as_vector(max_voxels))
    count, starts = _length(runs), op.Gather(edges, runs)
    most = as_vector(max_points)
    counts = op.Min(op.Sub(op.Gather(edges, op.Add(runs, one)), starts), most)
    if is_padded:
        missing = op.Concat(constant([0]), op.Sub(as_vector(max_voxels), count), axis=0)
        starts, counts = op.Pad(starts, missing), op.Pad(counts, missing)

    slots = op.Range(constant(0), op.Squeeze(most, axes(0)), constant(1))
    is_filled = op.Less(slots, op.Unsqueeze(counts, axes(1)))
    places = op.Where(is_filled, op.Add(op.Unsqueeze(starts, axes(1)), slots), constant(0))
    return (
        cast(op.Gather(table, op.Gather(order, places)), dtype, points.dtype),
        op.Cast(op.Gather(cells, op.Gather(order, starts)), to=INT32),
        op.Cast(counts, to=INT32),
        op.Squeeze(count, axes(0)),
    )


def _length(vector: Value) -> Value:
    return as_vector(op.Size(vector))


def _append(vector: Value, value: int) -> Value:
    return op.Concat(vector, constant([value]), axis=0)
