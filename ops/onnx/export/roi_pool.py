"""roi_pool as one MaxRoiPool, with nodes around it that ensure our result in any runtime.

CANN rounds that node's boxes and bins differently, so for CANN the bins are gathered instead.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from ascend_ops.onnx.export._nodes import (
    END,
    DataType,
    Value,
    cast,
    clamp,
    columns,
    compute_dtype,
    constant,
    op,
    shape_of,
    slice_axis,
)
from ascend_ops.onnx.export._pixels import OUTSIDE, PixelTable
from ascend_ops.onnx.export._pooling import bins, safe_boxes
from ascend_ops.onnx.export._table import translates
from ascend_ops.onnx.export._target import TARGET

_FARTHEST = 2**29  # as in our kernels


@translates("ascend_ops::roi_pool")
def _roi_pool(input: Value, boxes: Value, output_size: Any, spatial_scale: Any) -> Value:
    images, corners, _, nan_if_bad = safe_boxes(input, boxes, spatial_scale, DataType.FLOAT)
    corners = clamp(corners, *(constant(n, DataType.FLOAT) for n in (-_FARTHEST, _FARTHEST)))

    # Runtimes skip NaN, and start from the lowest finite float. No float value is free to represent
    # NaN or -inf, so each channel gets a marker channel that pools to a negated factor. A factor of
    # 0 turns the infinity that replaced a NaN back into NaN, and 2 turns the lowest float into
    # -inf.
    dtype = compute_dtype(input)
    values = cast(input, input.dtype, dtype)
    is_nan, is_lowest = op.IsNaN(values), op.Equal(values, constant(-math.inf, dtype))
    markers = op.Sub(op.Cast(is_nan, to=dtype), op.Cast(is_lowest, to=dtype))
    values = op.Where(is_nan, constant(math.inf, dtype), values)
    values = op.Concat(values, op.Sub(markers, constant(1, dtype)), axis=1)
    pooled_shape = bins("roi_pool", output_size)
    if TARGET.get().cann:
        both = _gathered_maxima(input, values, images, corners, pooled_shape)
    else:
        rois = cast(op.Concat(images, corners, axis=1), DataType.FLOAT, dtype)
        both = op.MaxRoiPool(values, rois, pooled_shape=pooled_shape)
    channels = shape_of(input, [1])
    factors = op.Sub(nan_if_bad, slice_axis(both, 1, channels, END))
    return cast(op.Mul(slice_axis(both, 1, 0, channels), factors), dtype, input.dtype)


def _gathered_maxima(
    input: Value, values: Value, images: Value, corners: Value, pooled_shape: list[int]
) -> Value:
    """Returns the maximum of each bin, from a sparse table of window maxima.

    Four windows whose sides are powers of two cover any bin exactly.
    """
    height, width = input.shape[2], input.shape[3]
    if not isinstance(height, int) or not isinstance(width, int):
        raise ValueError(
            f"roi_pool: input's height and width must be static for CANN, got shape {input.shape}"
        )
    row_levels, column_levels = max(height.bit_length(), 1), max(width.bit_length(), 1)
    windows = _window_maxima(_window_maxima(values, 3, width, column_levels), 2, height, row_levels)
    batch, channels = shape_of(input, [0]), op.Mul(shape_of(input, [1]), constant(2))
    planes = op.Mul(batch, constant(row_levels * column_levels))
    table = PixelTable(windows, [planes, channels, constant([height]), constant([width])])

    corners = _round_half_away(corners)
    down = _cover(columns(corners, 1), columns(corners, 3), pooled_shape[0], height, row_levels)
    across = _cover(columns(corners, 0), columns(corners, 2), pooled_shape[1], width, column_levels)
    row_level, *rows = (op.Unsqueeze(each, constant([2])) for each in down)
    column_level, *cols = (op.Unsqueeze(each, constant([1])) for each in across)
    level = op.Add(op.Mul(row_level, _float(column_levels)), column_level)
    plane = op.Mul(level, op.Cast(batch, to=DataType.FLOAT))
    plane = op.Add(plane, op.Unsqueeze(images, constant([2])))
    maxima = reduce(op.Max, [table.read(plane, row, column) for row in rows for column in cols])
    return op.Transpose(maxima, perm=[0, 3, 1, 2])


def _float(value: Any) -> Value:
    return constant(value, DataType.FLOAT)


def _window_maxima(values: Value, axis: int, size: int, levels: int) -> Value:
    """Returns the maxima of the windows of 1, 2, 4...

    pixels that start at each pixel. The levels are concatenated along axis 0.
    """
    maxima = [values]
    for level in range(levels - 1):
        later = constant(np.minimum(np.arange(size) + 2**level, size - 1))
        maxima.append(op.Max(maxima[-1], op.Gather(maxima[-1], later, axis=axis)))
    return op.Concat(*maxima, axis=0)


def _round_half_away(values: Value) -> Value:
    """Rounds halves away from zero. Adding 0.5 instead would round 0.49999997 up."""
    magnitude = op.Abs(values)
    below = op.Floor(magnitude)
    is_nearer = op.Less(op.Sub(magnitude, below), _float(0.5))
    return op.Mul(op.Sign(values), op.Where(is_nearer, below, op.Add(below, _float(1))))


def _cover(first: Value, last: Value, count: int, size: int, levels: int) -> list[Value]:
    """Returns the level and the starts of the two windows that cover each bin of one axis.

    Each result is [K, count].
    """
    extent = op.Sub(op.Cast(last, to=DataType.INT64), op.Cast(first, to=DataType.INT64))
    length = op.Max(op.Cast(op.Add(extent, constant(1)), to=DataType.FLOAT), _float(1))
    step = op.Div(length, _float(count))
    start = op.Floor(op.Mul(_float(np.arange(count)), step))
    end = op.Ceil(op.Mul(_float(np.arange(count) + 1), step))
    start, end = (clamp(op.Add(edge, first), _float(0), _float(size)) for edge in (start, end))

    pixels, sides = op.Sub(end, start), 2.0 ** np.arange(levels)
    fit = op.Greater(op.Unsqueeze(pixels, constant([2])), _float(sides - 0.5))
    level = op.ReduceSum(op.Cast(fit, to=DataType.FLOAT), constant([2]), keepdims=0)
    level = op.Max(op.Sub(level, _float(1)), _float(0))
    second = op.Sub(end, op.Gather(_float(sides), op.Cast(level, to=DataType.INT64)))
    is_empty = op.Less(pixels, _float(1))
    return [level, *(op.Where(is_empty, _float(OUTSIDE), each) for each in (start, second))]


@translates("ascend_ops::roi_pool_with_argmax")
def _with_argmax(input: Value, boxes: Value, output_size: Any, spatial_scale: Any) -> tuple[Value]:
    """roi_pool calls this operator after a trainable layer. Only a backward needs the argmax."""
    return (_roi_pool(input, boxes, output_size, spatial_scale),)


@translates("torchvision::roi_pool")
def _torchvision(
    input: Value, rois: Value, spatial_scale: float, pooled_height: Any, pooled_width: Any
) -> tuple[Value]:
    return _with_argmax(input, rois, (pooled_height, pooled_width), [spatial_scale] * 2)
