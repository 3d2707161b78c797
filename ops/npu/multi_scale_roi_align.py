"""multi_scale_roi_align on the NPU. Choosing the levels does not wait for the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.precision import compute_dtype
from ascend_ops.meta.checks import FLOATS, REALS
from ascend_ops.meta.multi_scale_roi_align import per_level
from ascend_ops.multi_scale_roi_align import (
    MULTI_SCALE_ROI_ALIGN,
    MULTI_SCALE_ROI_ALIGN_BACKWARD,
    ROI_LEVELS,
    levels_by_area,
)
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.roi_sums import gather, scatter
from ascend_ops.npu.transfers import upload
from ascend_ops.shared.roi_taps import places_on_host


@ROI_LEVELS.route("stock", chips=ALL_BUT_310B, dtypes=REALS)
def _levels(out: Tensor, boxes: Tensor, least_areas: Sequence[float]) -> None:
    if least_areas and len(boxes):
        least = torch.tensor(least_areas, dtype=compute_dtype(boxes.dtype), device="cpu")
        out.copy_(levels_by_area(boxes, upload(least, boxes)))
    else:
        out.zero_()


@MULTI_SCALE_ROI_ALIGN.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _forward(out: Tensor, features: Sequence[Tensor], output_size: Any, **rest: Any) -> None:
    gather("multi_scale_roi_align", out, features, **_on_host(**rest))


@MULTI_SCALE_ROI_ALIGN_BACKWARD.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _backward(
    outs: Sequence[Tensor], grad: Tensor, input_sizes: Any, channels_last: bool, **rest: Any
) -> None:
    scatter("multi_scale_roi_align_backward", outs, grad, **_on_host(**rest))


def _on_host(
    boxes: Tensor, levels: Tensor, spatial_scales: Sequence[float], **sampling: Any
) -> dict[str, Any]:
    return sampling | places_on_host(boxes, levels) | {"scales": per_level(spatial_scales, 2)}
