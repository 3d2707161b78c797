"""roi_align as one RoiAlign, with nodes around it that ensure our result in any runtime.

CANN's node miscounts samples, ignores the half-pixel shift on the A3 and is missing on the 950, so
for CANN the samples are gathered instead.
"""

from typing import Any

from ascend_ops.onnx.export._nodes import (
    END,
    DataType,
    Value,
    cast,
    collapse_inverted,
    columns,
    compute_dtype,
    constant,
    finite_rows,
    op,
    shape_of,
    slice_axis,
)
from ascend_ops.onnx.export._pooling import Boxes, bins, safe_boxes
from ascend_ops.onnx.export._samples import Maps, Sampling
from ascend_ops.onnx.export._table import translates
from ascend_ops.onnx.export._target import TARGET

_FAR_OUTSIDE = -8  # a box here has no sample on the feature map, and gives 0


@translates("ascend_ops::roi_align", lowest_opset=16)
def _roi_align(
    input: Value,
    boxes: Value,
    output_size: Any,
    spatial_scale: Any,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    dtype, counts = compute_dtype(input), bins("roi_align", output_size)
    safe = safe_boxes(input, boxes, spatial_scale, dtype)
    if TARGET.get().cann:
        sampling = Sampling("roi_align", counts, sampling_ratio, aligned, dtype)
        means = sampling.upright_means(Maps.of(input), safe)
    else:
        means = means_by_node(input, safe, counts, sampling_ratio, aligned)
    return cast(means, dtype, input.dtype)


def means_by_node(
    input: Value, boxes: Boxes, counts: list[int], sampling_ratio: int, aligned: bool
) -> Value:
    """Returns the result of a RoiAlign node, in the input's compute dtype."""
    dtype, (height, width) = compute_dtype(input), counts
    images, corners, valid, nan_if_bad = boxes
    if aligned and sampling_ratio <= 0:  # ONNX Runtime fails on a negative number of samples
        corners = collapse_inverted(corners)
    sides = op.Sub(columns(corners, 2, 3), columns(corners, 0, 1))
    sampled = op.And(valid, finite_rows(sides, dtype))  # the sides may have overflowed
    if sampling_ratio <= 0:
        # Runtimes list every sample, so skip huge boxes. If the input covers less than 2^-24 of a
        # bin, the mean rounds to 0.
        plane = op.Cast(op.Add(shape_of(input, [3, 2]), constant(1)), to=dtype)
        excess = op.Div(sides, op.Mul(plane, constant([width, height], dtype)))
        excess = op.Max(excess, constant(1, dtype))
        excess = op.Mul(columns(excess, 0), columns(excess, 1))
        sampled = op.And(sampled, op.Less(excess, constant(2**24, dtype)))
    images = op.Cast(op.Squeeze(images, constant([1])), to=DataType.INT64)
    values, removed = _without_first_pixel(input)
    both = op.RoiAlign(
        values,
        op.Where(sampled, corners, constant(_FAR_OUTSIDE, dtype)),
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(sampling_ratio, 0),
    )
    reads_first_pixel = op.Greater(slice_axis(both, 1, 0, 1), constant(0, dtype))
    missing = op.Where(reads_first_pixel, op.Gather(removed, images), nan_if_bad)
    return op.Add(slice_axis(both, 1, 1, END), missing)


def _without_first_pixel(input: Value) -> tuple[Value, Value]:
    """ONNX Runtime reads pixel (0, 0) with weight 0 for a sample outside, which spreads a NaN.

    Returns:
        The feature map, and the [N, C, 1, 1] values removed from it. That pixel is set to 0 where
        it is not finite, and a new first channel is 1 only at that pixel.
    """
    dtype = compute_dtype(input)
    values, zero = cast(input, input.dtype, dtype), constant(0, dtype)
    first = slice_axis(slice_axis(values, 2, 0, 1), 3, 0, 1)
    is_bad = op.IsNaN(op.Sub(first, first))
    ones = op.Expand(constant(1, dtype), op.Concat(shape_of(input, [0]), constant([1] * 3), axis=0))
    pads = op.Concat(constant([0] * 6), op.Sub(shape_of(input, [2, 3]), constant(1)), axis=0)
    marker = op.Pad(ones, pads)
    values = op.Where(op.And(is_bad, op.Greater(marker, zero)), zero, values)
    return op.Concat(marker, values, axis=1), op.Where(is_bad, first, zero)


@translates("torchvision::roi_align", lowest_opset=16)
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
