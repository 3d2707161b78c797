"""torchvision's roi_align."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import private
from ascend_ops.patches.torchvision._patch import PATCH, replaces
from ascend_ops.patches.torchvision._pooling import autocast_on_npu, exceeds_our_limits, run
from ascend_ops.roi_align import ROI_ALIGN, ROI_ALIGN_BACKWARD
from ascend_ops.shared.roi_align_modes import will_read_boxes_on_host


@replaces("roi_align")
def _forward(input: Tensor, rois: Tensor, scale: float, *args: Any) -> Tensor:
    *bins, ratio, aligned = args
    unlimited = exceeds_our_limits(scale, bins, ratio)
    return run(ROI_ALIGN, unlimited, input, rois, bins, [scale, scale], ratio, aligned)


@replaces("_roi_align_backward")
def _backward(grad: Tensor, rois: Tensor, scale: float, *args: Any) -> Tensor:
    height, width, *input_size, ratio, aligned = args
    unlimited = exceeds_our_limits(scale, (height, width), ratio)
    sampling = [scale, scale], ratio, aligned
    return run(ROI_ALIGN_BACKWARD, unlimited, grad, rois, input_size, False, *sampling)


@PATCH.step
def _save_boxes_on_the_host(undo: ExitStack) -> None:
    """Gives autograd a host copy of the boxes, so that the backward need not wait.

    Our own roi_align does the same.
    """
    theirs = torch.library.get_kernel(
        torch.ops.torchvision.roi_align.default, "AutogradPrivateUse1"
    )

    @private.never_trace
    def kernel(keys: Any, input: Tensor, rois: Tensor, *args: Any) -> Any:
        trains = input.requires_grad and torch.is_grad_enabled() and not input.is_cpu
        on_host = trains and will_read_boxes_on_host(ROI_ALIGN, rois)
        if on_host and not torch.compiler.is_exporting():
            rois = rois.detach().cpu()
        return theirs.call_boxed(keys, input, rois, *args)

    library = undo.enter_context(private.scoped_library("torchvision", "IMPL"))
    library.impl("roi_align", kernel, "AutogradPrivateUse1", with_keyset=True, allow_override=True)


autocast_on_npu("roi_align")
