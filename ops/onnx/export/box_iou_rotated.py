"""box_iou_rotated as elementwise nodes in float64, with the same formula as the CPU kernel."""

import math
from typing import NamedTuple

import numpy as np

from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    axes,
    cast,
    columns,
    constant,
    finite_rows,
    op,
)
from ascend_ops.onnx.export._table import translates

_DOUBLE = DataType.DOUBLE


class Boxes(NamedTuple):
    """The fields of `table_of`, in shapes that broadcast against those of the other boxes."""

    x: Value
    y: Value
    half_width: Value
    half_height: Value
    tangent: Value
    cosine: Value

    @classmethod
    def along(cls, axis: int | None, table: Value) -> "Boxes":
        """Returns the fields laid along `axis` of a matrix, or as vectors if `axis` is None."""
        table = table if axis is None else op.Unsqueeze(table, axes(2 - axis))
        return cls(*(op.Gather(table, constant(field)) for field in range(len(cls._fields))))


@translates("ascend_ops::box_iou_rotated", lowest_opset=14)
def _box_iou_rotated(
    boxes1: Value, boxes2: Value, paired: bool = False, mode: str = "iou"
) -> Value:
    dtype = _DOUBLE if _DOUBLE in (boxes1.dtype, boxes2.dtype) else DataType.FLOAT
    a, b = (
        Boxes.along(None if paired else axis, table_of(cast(boxes, boxes.dtype, dtype), dtype))
        for axis, boxes in enumerate((boxes1, boxes2))
    )
    return cast(overlap(a, b, mode), _DOUBLE, dtype)


@translates("torchvision::box_iou_rotated", lowest_opset=14)
def _torchvision(boxes1: Value, boxes2: Value) -> Value:
    return op.Cast(_box_iou_rotated(boxes1, boxes2), to=DataType.FLOAT)


def table_of(boxes: Value, dtype: DataType) -> Value:
    """Returns the `Boxes` fields [6, N] of boxes [N, 5], with angles reduced to ±45 degrees.

    A box without area gets a size of 0.
    """
    limits, width = np.finfo(dtype.numpy()), columns(boxes, 2)
    area = width * columns(boxes, 3)
    fits = op.And(area >= constant(limits.tiny, dtype), area <= constant(limits.max / 16, dtype))
    has_area = op.And(op.And(finite_rows(boxes, dtype), width > constant(0, dtype)), fits)
    boxes = cast(op.Where(has_area, boxes, constant(0, dtype)), dtype, _DOUBLE)

    degrees = op.Mod(columns(boxes, 4), _number(180), fmod=1)
    quarters = op.Floor(degrees / _number(90) + _number(0.5))
    sine = op.Sin((degrees - quarters * _number(90)) * _number(math.radians(1)))
    cosine = op.Sqrt(_number(1) - sine * sine)
    is_swapped = op.Equal(op.Abs(quarters), _number(1))
    halves = op.Where(is_swapped, columns(boxes, 3, 2), columns(boxes, 2, 3)) * _number(0.5)
    fields = op.Concat(columns(boxes, 0, 1), halves, sine / cosine, cosine, axis=1)
    return op.Transpose(fields, perm=[1, 0])


def overlap(a: Boxes, b: Boxes, mode: str = "iou") -> Value:
    dx, dy = b.x - a.x, b.y - a.y
    u, v = (dx - dy * b.tangent) * b.cosine, (dy + dx * b.tangent) * b.cosine
    cosine, sine = a.tangent * b.tangent + _number(1), a.tangent - b.tangent
    length = op.Sqrt(cosine * cosine + sine * sine)
    cosine, sine = cosine / length, sine / length

    c, s = op.Abs(cosine), op.Abs(sine)
    meet = op.Abs(u) < b.half_width + a.half_width * c + a.half_height * s
    for gap, reach in (
        (v, b.half_height + a.half_width * s + a.half_height * c),
        (u * cosine - v * sine, a.half_width + b.half_width * c + b.half_height * s),
        (u * sine + v * cosine, a.half_height + b.half_width * s + b.half_height * c),
    ):
        meet = op.And(meet, op.Abs(gap) < reach)

    area_a, area_b = (box.half_width * box.half_height * _number(4) for box in (a, b))
    distances = u + b.half_width, v + b.half_height, u - b.half_width, v - b.half_height
    shared = op.Min(_shared_area(a, distances, cosine, sine), area_a, area_b)
    whole = area_a if mode == "iof" else area_a + area_b - shared
    zero = _number(0)
    return op.Where(op.And(meet, shared > zero), shared / whole, zero)


def _shared_area(a: Boxes, distances: tuple[Value, ...], cosine: Value, sine: Value) -> Value:
    """Returns the integral of x dy along b's right, bottom, left and top edges.

    Both x and y are clamped to box `a`.
    """
    # Use Max, since the exporter's optimizer would treat so small an addend as 0 and drop it.
    over_cosine, over_sine = (n / op.Max(n * n, _number(1e-300)) for n in (cosine, sine))
    normals = (cosine, sine, over_cosine, over_sine), (-sine, cosine, -over_sine, over_cosine)
    widths, heights = (-a.half_width, a.half_width), (-a.half_height, a.half_height)
    parts = [distance * (sine, cosine)[edge % 2] for edge, distance in enumerate(distances)]
    corners = [_within(parts[edge] + parts[edge - 1], *heights) for edge in range(4)]
    half, integrals = _number(0.5), []
    for edge, distance in enumerate(distances):
        nx, ny, over_nx, over_ny = normals[edge % 2]
        y0, y1 = corners[edge], corners[(edge + 1) % 4]
        x0, x1 = (_within((distance - ny * y) * over_nx, *widths) for y in (y0, y1))
        enters, leaves = (_within((distance - nx * x) * over_ny, *heights) for x in (x0, x1))
        integrals.append(x1 * y1 - x0 * y0 - (x1 - x0) * (enters + leaves) * half)
    return (integrals[0] + integrals[2]) + (integrals[1] + integrals[3])


def _within(value: Value, low: Value, high: Value) -> Value:
    return op.Min(op.Max(value, low), high)


def _number(value: float) -> Value:
    return constant(value, _DOUBLE)
