"""roi_align_rotated on the NPU, as a pyramid of one level."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.roi_sums import gather, scatter
from ascend_ops.roi_align_rotated import ROI_ALIGN_ROTATED, ROI_ALIGN_ROTATED_BACKWARD


@ROI_ALIGN_ROTATED.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _forward(out: Tensor, input: Tensor, output_size: Any, **rest: Any) -> None:
    gather("roi_align_rotated", out, [input], **_one_level(**rest))


@ROI_ALIGN_ROTATED_BACKWARD.route("stock", chips=ALL_BUT_310B, dtypes=FLOATS)
def _backward(out: Tensor, grad: Tensor, input_size: Any, channels_last: bool, **rest: Any) -> None:
    scatter("roi_align_rotated_backward", [out], grad, **_one_level(**rest))


def _one_level(boxes: Tensor, spatial_scale: Sequence[float], **sampling: Any) -> dict[str, Any]:
    levels = torch.zeros(len(boxes), dtype=torch.int64, device="cpu")
    return sampling | {"boxes": boxes.cpu(), "levels": levels, "scales": [spatial_scale]}
