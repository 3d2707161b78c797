"""paste_masks as two Gathers of whole rows along each axis. No size depends on a box."""

from collections.abc import Sequence

from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    as_vector,
    axes,
    cast,
    clamp,
    columns,
    compute_dtype,
    constant,
    finite_rows,
    op,
    reshaped,
    shape_of,
)
from ascend_ops.onnx.export._table import translates
from ascend_ops.paste_masks import FARTHEST

INT64 = DataType.INT64


@translates("ascend_ops::paste_masks", lowest_opset=14)
def _paste_masks(
    masks: Value, boxes: Value, image_size: Sequence[int | Value], padding: int
) -> Value:
    dtype, count = compute_dtype(masks), shape_of(masks, [0])
    height, width = map(as_vector, image_size)
    # Pixels outside the box read one extra row and column of zeros.
    rows, cells = (op.Add(shape_of(masks, [dim]), constant([2 * padding + 1])) for dim in (2, 3))
    first, last, nan_or_zero = _pixel_bounds(masks, boxes, padding)
    border = constant([0, 0, padding, padding, 0, 0, padding + 1, padding + 1])
    table = reshaped(op.Pad(cast(masks, masks.dtype, dtype), border), count, rows, cells)
    table = op.Add(table, op.Unsqueeze(nan_or_zero, axes(2)))
    for axis, (size, pixels, depth) in enumerate([(cells, width, rows), (rows, height, width)]):
        table = reshaped(op.Transpose(table, perm=[0, 2, 1]), op.Mul(count, size), depth)
        bounds = columns(first, axis), columns(last, axis)
        table = _resized(table, *bounds, count, size, pixels, dtype)
    return cast(op.Unsqueeze(table, axes(1)), dtype, masks.dtype)


def _pixel_bounds(masks: Value, boxes: Value, padding: int) -> tuple[Value, ...]:
    """Returns each box's first and last pixels, both [N, 2], and a marker [N, 1].

    The marker is 0 for a finite box, and otherwise NaN.
    """
    real = compute_dtype(boxes)
    boxes = cast(boxes, boxes.dtype, real)
    nan_or_zero = op.ReduceSum(op.Sub(boxes, boxes), axes(1))
    low, high, half = (constant(value, real) for value in (-FARTHEST, FARTHEST, 0.5))
    boxes = op.Where(finite_rows(boxes, real), clamp(boxes, low, high), low)
    start, end = columns(boxes, 0, 1), columns(boxes, 2, 3)
    width = op.Cast(_scalar(shape_of(masks, [3])), to=real)
    growth = op.Div(op.Add(width, constant(2 * padding, real)), width)
    centre = op.Mul(op.Add(end, start), half)
    reach = op.Mul(op.Mul(op.Sub(end, start), half), growth)
    edges = op.Sub(centre, reach), op.Add(centre, reach)
    whole = (op.Mul(op.Sign(edge), op.Floor(op.Abs(edge))) for edge in edges)
    return tuple(cast(value, real, compute_dtype(masks)) for value in (*whole, nan_or_zero))


def _resized(
    table: Value,
    first: Value,
    last: Value,
    count: Value,
    size: Value,
    pixels: Value,
    dtype: DataType,
) -> Value:
    """Resizes a table [count * size, K] to [count, pixels, K]."""
    zero, half, one = (constant(value, dtype) for value in (0, 0.5, 1))
    cells = op.Sub(op.Cast(_scalar(size), to=dtype), one)
    final = op.Sub(cells, one)
    # Adding zeros keeps the range from becoming a float initializer, which would load as a weight.
    pixel = op.Cast(op.Add(_range(pixels), op.Cast(op.Less(first, first), to=INT64)), to=dtype)
    step = op.Div(cells, op.Max(op.Add(op.Sub(last, first), one), one))
    position = clamp(op.Sub(op.Mul(step, op.Add(op.Sub(pixel, first), half)), half), zero, final)
    low = op.Floor(position)
    share = op.Unsqueeze(op.Sub(position, low), axes(2))
    starts = op.Unsqueeze(op.Mul(_range(count), size), axes(1))

    def at(cell: Value) -> Value:
        cell = op.Where(op.Less(pixel, first), cells, cell)
        cell = op.Where(op.Greater(pixel, last), cells, cell)
        return op.Gather(table, op.Add(op.Cast(cell, to=INT64), starts))

    high = op.Min(op.Add(low, one), final)
    return op.Add(op.Mul(at(low), op.Sub(one, share)), op.Mul(at(high), share))


def _range(length: Value) -> Value:
    return op.Range(constant(0), _scalar(length), constant(1))


def _scalar(vector: Value) -> Value:
    return op.Squeeze(vector, axes(0))
