"""roi_align as one RoiAlign, between nodes that give it our answer in any runtime."""

from typing import Any

from ascend_ops.onnx.export._nodes import (
    END,
    DataType,
    Value,
    cast,
    columns,
    compute_dtype,
    constant,
    cut,
    finite_rows,
    op,
    shape_of,
    upright,
)
from ascend_ops.onnx.export._pooling import bins, safe_boxes
from ascend_ops.onnx.export._table import translates

_OFF_THE_MAP = -8  # a box here has no sample on the map, and gives 0


@translates("ascend_ops::roi_align")
def _roi_align(
    input: Value,
    boxes: Value,
    output_size: Any,
    spatial_scale: Any,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    dtype, (height, width) = compute_dtype(input), bins("roi_align", output_size)
    images, corners, good, poison = safe_boxes(input, boxes, spatial_scale, dtype)
    if aligned and sampling_ratio <= 0:  # ONNX Runtime fails on a negative number of samples
        corners = upright(corners)
    sides = op.Sub(columns(corners, 2, 3), columns(corners, 0, 1))
    sampled = op.And(good, finite_rows(sides, dtype))  # which may have overflowed
    if sampling_ratio <= 0:
        # Runtimes list every sample. Where the map is under 2^-24 of a bin, 0 is the rounded mean.
        plane = op.Cast(op.Add(shape_of(input, [3, 2]), constant(1)), to=dtype)
        excess = op.Div(sides, op.Mul(plane, constant([width, height], dtype)))
        excess = op.Max(excess, constant(1, dtype))
        excess = op.Mul(columns(excess, 0), columns(excess, 1))
        sampled = op.And(sampled, op.Less(excess, constant(2**24, dtype)))
    images = op.Cast(op.Squeeze(images, constant([1])), to=DataType.INT64)
    values, set_aside = _without_first_cell(input)
    both = op.RoiAlign(
        values,
        op.Where(sampled, corners, constant(_OFF_THE_MAP, dtype)),
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(sampling_ratio, 0),
    )
    reads_first_cell = op.Greater(cut(both, 1, 0, 1), constant(0, dtype))
    missing = op.Where(reads_first_cell, op.Gather(set_aside, images), poison)
    return cast(op.Add(cut(both, 1, 1, END), missing), dtype, input.dtype)


def _without_first_cell(input: Value) -> tuple[Value, Value]:
    """ONNX Runtime reads cell (0, 0) with weight 0 for a sample off the map, which spreads a NaN.

    Returns:
        The map with 0 where that cell is not finite, after a new channel that is 1 in that cell
        alone; and the [N, C, 1, 1] values taken out.
    """
    dtype = compute_dtype(input)
    values, zero = cast(input, input.dtype, dtype), constant(0, dtype)
    first = cut(cut(values, 2, 0, 1), 3, 0, 1)
    is_bad = op.IsNaN(op.Sub(first, first))
    ones = op.Expand(constant(1, dtype), op.Concat(shape_of(input, [0]), constant([1] * 3), axis=0))
    pads = op.Concat(constant([0] * 6), op.Sub(shape_of(input, [2, 3]), constant(1)), axis=0)
    marker = op.Pad(ones, pads)
    values = op.Where(op.And(is_bad, op.Greater(marker, zero)), zero, values)
    return op.Concat(marker, values, axis=1), op.Where(is_bad, first, zero)


@translates("torchvision::roi_align")
def _torchvision(
    input: Value,
    rois: Value,
    spatial_scale: float,
    pooled_height: Any,
    pooled_width: Any,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    size, scale = (pooled_height, pooled_width), [spatial_scale] * 2
    return _roi_align(input, rois, size, scale, sampling_ratio, aligned)
