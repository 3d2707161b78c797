"""torchvision's roi_align."""

from typing import Any

from torch import Tensor

from ascend_ops.roi_align import ROI_ALIGN, ROI_ALIGN_BACKWARD
from ascend_ops.torchvision._patch import replaces
from ascend_ops.torchvision._pooling import autocast_on_npu, past_our_limits, run


@replaces("roi_align")
def _forward(input: Tensor, rois: Tensor, scale: float, *args: Any) -> Tensor:
    *bins, ratio, aligned = args
    unlimited = past_our_limits(scale, bins, ratio)
    return run(ROI_ALIGN, unlimited, input, rois, bins, [scale, scale], ratio, aligned)


@replaces("_roi_align_backward")
def _backward(grad: Tensor, rois: Tensor, scale: float, *args: Any) -> Tensor:
    height, width, *input_size, ratio, aligned = args
    unlimited = past_our_limits(scale, (height, width), ratio)
    sampling = [scale, scale], ratio, aligned
    return run(ROI_ALIGN_BACKWARD, unlimited, grad, rois, input_size, False, *sampling)


autocast_on_npu("roi_align")
