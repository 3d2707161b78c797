"""points_in_boxes as elementwise nodes on every pair, in the operator's order of rounding."""

from ascend_ops.onnx.export._nodes import DataType, Value, axes, cast, constant, op
from ascend_ops.onnx.export._sines import cosine_and_sine
from ascend_ops.onnx.export._table import translates
from ascend_ops.points_in_boxes import DEGREES_A_RADIAN


@translates("ascend_ops::points_in_boxes", lowest_opset=14)
def _points_in_boxes(points: Value, boxes: Value, first: bool = False) -> Value:
    dtype = DataType.DOUBLE if DataType.DOUBLE in (points.dtype, boxes.dtype) else DataType.FLOAT
    points = op.Unsqueeze(cast(points, points.dtype, dtype), axes(2))
    boxes = op.Unsqueeze(cast(boxes, boxes.dtype, dtype), axes(1))
    zero = constant(0, dtype)
    degrees = op.Mul(_field(boxes, 6), constant(DEGREES_A_RADIAN, dtype))
    nan_or_zero = op.ReduceSum(op.Sub(boxes, boxes), axes(3), keepdims=0)
    nan_or_zero = op.Add(nan_or_zero, op.Sub(degrees, degrees))
    cosine, sine = cosine_and_sine(op.Where(op.Equal(nan_or_zero, zero), degrees, zero), dtype)
    dx, dy, dz = (op.Sub(_field(points, i), _field(boxes, i)) for i in range(3))
    half_length, half_width, half_height = (
        op.Add(op.Mul(_field(boxes, i), constant(0.5, dtype)), nan_or_zero) for i in range(3, 6)
    )
    along = op.Less(op.Abs(op.Add(op.Mul(dx, cosine), op.Mul(dy, sine))), half_length)
    across = op.Less(op.Abs(op.Sub(op.Mul(dy, cosine), op.Mul(dx, sine))), half_width)
    inside = op.And(op.And(along, across), op.LessOrEqual(op.Abs(dz), half_height))
    if not first:
        return inside
    # An extra first column wins the ArgMax only where no box holds the point.
    pads, half = constant([0, 0, 1, 0, 0, 0]), constant(0.5, DataType.FLOAT)
    scores = op.Pad(op.Cast(inside, to=DataType.FLOAT), pads, half)
    return op.Sub(op.ArgMax(scores, axis=2, keepdims=0), constant(1))


def _field(rows: Value, number: int) -> Value:
    return op.Gather(rows, constant(number), axis=3)
