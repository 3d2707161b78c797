"""roi_pool as one MaxRoiPool, between nodes that give it our answer in any runtime."""

import math
from typing import Any

from ascend_ops.onnx.export._nodes import (
    END,
    DataType,
    Value,
    cast,
    compute_dtype,
    constant,
    cut,
    op,
    shape_of,
)
from ascend_ops.onnx.export._pooling import bins, safe_boxes
from ascend_ops.onnx.export._table import translates

_FARTHEST = 2**29  # as in our kernels


@translates("ascend_ops::roi_pool")
def _roi_pool(input: Value, boxes: Value, output_size: Any, spatial_scale: Any) -> Value:
    images, corners, _, poison = safe_boxes(input, boxes, spatial_scale, DataType.FLOAT)
    corners = op.Clip(corners, *(constant(n, DataType.FLOAT) for n in (-_FARTHEST, _FARTHEST)))

    # Runtimes skip NaN, and start from the lowest finite float. No float is free to stand for
    # either, so each channel gets a twin that pools to minus a factor: 0 turns the infinity that
    # replaced a NaN back into NaN, and 2 turns the lowest float into -inf.
    dtype = compute_dtype(input)
    values = cast(input, input.dtype, dtype)
    is_nan, is_lowest = op.IsNaN(values), op.Equal(values, constant(-math.inf, dtype))
    twins = op.Sub(op.Cast(is_nan, to=dtype), op.Cast(is_lowest, to=dtype))
    values = op.Where(is_nan, constant(math.inf, dtype), values)
    both = op.MaxRoiPool(
        op.Concat(values, op.Sub(twins, constant(1, dtype)), axis=1),
        cast(op.Concat(images, corners, axis=1), DataType.FLOAT, dtype),
        pooled_shape=bins("roi_pool", output_size),
    )
    channels = shape_of(input, [1])
    factors = op.Sub(poison, cut(both, 1, channels, END))
    return cast(op.Mul(cut(both, 1, 0, channels), factors), dtype, input.dtype)


@translates("ascend_ops::roi_pool_with_argmax")
def _with_argmax(input: Value, boxes: Value, output_size: Any, spatial_scale: Any) -> tuple[Value]:
    """What roi_pool becomes after a trainable layer. Only a backward pass would read the argmax."""
    return (_roi_pool(input, boxes, output_size, spatial_scale),)


@translates("torchvision::roi_pool")
def _torchvision(
    input: Value, rois: Value, spatial_scale: float, pooled_height: Any, pooled_width: Any
) -> tuple[Value]:
    return _with_argmax(input, rois, (pooled_height, pooled_width), [spatial_scale] * 2)
