"""multi_scale_roi_align with no size that depends on the boxes' levels.

Each level gets a RoiAlign, in which the other levels' boxes lie off the feature map. For CANN, and
for rotated boxes, the samples are gathered from one table of all levels instead.
"""

from collections.abc import Sequence
from typing import Any

from ascend_ops.meta.multi_scale_roi_align import per_level
from ascend_ops.meta.roi import ROTATED
from ascend_ops.onnx.export._nodes import (
    Value,
    axes,
    cast,
    clamp,
    columns,
    compute_dtype,
    constant,
    op,
)
from ascend_ops.onnx.export._pooling import bins, chosen_boxes, factors_of
from ascend_ops.onnx.export._samples import Maps, Sampling
from ascend_ops.onnx.export._table import translates
from ascend_ops.onnx.export._target import TARGET
from ascend_ops.onnx.export.roi_align import means_by_node

_OP = "multi_scale_roi_align"


@translates(f"ascend_ops::{_OP}", lowest_opset=16)
def _multi_scale_roi_align(
    features: Sequence[Value],
    boxes: Value,
    levels: Value,
    output_size: Any,
    spatial_scales: Any,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    first, counts, rotated = features[0], bins(_OP, output_size), boxes.shape[1] == ROTATED
    dtype, levels = compute_dtype(first), op.Unsqueeze(levels, axes(1))
    factors = [factors_of(scale, rotated) for scale in per_level(spatial_scales, 2)]
    if rotated or TARGET.get().cann:
        nearest = clamp(levels, constant(0), constant(len(features) - 1))
        own_factors = op.Gather(constant(factors, dtype), op.Squeeze(nearest, axes(1)))
        safe = chosen_boxes(first, boxes, own_factors, dtype, op.Equal(levels, nearest))
        sampling = Sampling(_OP, counts, sampling_ratio, aligned, dtype)
        average = sampling.rotated_means if rotated else sampling.upright_means
        return cast(average(Maps.of_pyramid(features, nearest), safe), dtype, first.dtype)
    means = None
    for level, each in enumerate(features):
        chosen = op.Equal(levels, constant(level))
        safe = chosen_boxes(each, boxes, constant(factors[level], dtype), dtype, chosen)
        own = means_by_node(each, safe, counts, sampling_ratio, aligned)  # NaN if not chosen
        means = own if means is None else op.Where(op.Unsqueeze(chosen, axes(2, 3)), own, means)
    return cast(means, dtype, first.dtype)


@translates("ascend_ops::roi_levels", lowest_opset=16)
def _roi_levels(boxes: Value, least_areas: Any) -> Value:
    dtype = compute_dtype(boxes)
    values = cast(boxes, boxes.dtype, dtype)
    sides = columns(values, 3, 4)
    if boxes.shape[1] != ROTATED:
        sides = op.Sub(sides, columns(values, 1, 2))
    area = op.Mul(columns(sides, 0), columns(sides, 1))
    least = constant([0, *least_areas], dtype)
    reached = op.Equal(op.Where(op.Less(area, least), least, area), area)  # false for NaN
    steps = op.Where(reached, constant([0] + [1] * len(least_areas)), constant(0))
    return op.ReduceSum(steps, axes(1), keepdims=0)
