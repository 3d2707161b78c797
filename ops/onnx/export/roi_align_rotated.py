"""roi_align_rotated as gathered samples, since ONNX has no node for it."""

from typing import Any

from ascend_ops.onnx.export._nodes import Value, cast, compute_dtype
from ascend_ops.onnx.export._pooling import bins, safe_boxes
from ascend_ops.onnx.export._samples import Maps, Sampling
from ascend_ops.onnx.export._table import translates

_OP = "roi_align_rotated"


@translates(f"ascend_ops::{_OP}", lowest_opset=16)
def _roi_align_rotated(
    input: Value,
    boxes: Value,
    output_size: Any,
    spatial_scale: Any,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    dtype = compute_dtype(input)
    sampling = Sampling(_OP, bins(_OP, output_size), sampling_ratio, aligned, dtype)
    safe = safe_boxes(input, boxes, spatial_scale, dtype, rotated=True)
    means = sampling.rotated_means(Maps.of(input), safe)
    return cast(means, dtype, input.dtype)
