"""patch_torchvision: routes torchvision's detection operators to ours.

The kernels are replaced in torch's dispatcher, below autograd. So it does not matter how a model
imported the functions, and graphs that are compiled or cached stay valid with or without the patch.
"""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ascend_ops._torch_private import never_trace, scoped_library
from ascend_ops.nms import nms
from ascend_ops.roi_align import ROI_ALIGN_BACKWARD, roi_align
from ascend_ops.roi_pool import ROI_POOL_BACKWARD, ROI_POOL_WITH_ARGMAX

_patches: list[ExitStack] = []


def patch_torchvision() -> None:
    """Make torchvision's ``roi_pool``, ``roi_align``, ``nms`` and ``batched_nms`` run ours.

    This holds for CPU and NPU tensors, in the whole process, until :func:`unpatch_torchvision`.
    Results are contiguous, as torchvision's are. A second call changes nothing.
    """
    import torchvision.ops.boxes as boxes

    if _patches:
        return
    with ExitStack() as patches, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library = patches.enter_context(scoped_library("torchvision", "IMPL"))
        for name, kernel in _KERNELS.items():
            never_trace(kernel)
            for dispatch_key in ("CPU", "PrivateUse1"):
                library.impl(name, kernel, dispatch_key, allow_override=True)
        # batched_nms is no operator: at each call it looks up one of these two.
        for name in ("_batched_nms_coordinate_trick", "_batched_nms_vanilla"):
            original = getattr(boxes, name)
            patches.callback(setattr, boxes, name, original)
            setattr(boxes, name, _batched_nms(original))
        _patches.append(patches.pop_all())


def unpatch_torchvision() -> None:
    """Undo :func:`patch_torchvision`, if it is in force."""
    while _patches:
        _patches.pop().close()


# The callers `view` what they get, so channels_last results would break them.


def _roi_pool(input: Tensor, rois: Tensor, scale: float, *bins: int) -> tuple[Tensor, Tensor]:
    out, argmax = ROI_POOL_WITH_ARGMAX.op(input, rois, bins, [scale, scale])
    return out.contiguous(), argmax.contiguous()


def _roi_pool_backward(grad: Tensor, rois: Tensor, argmax: Tensor, *args: Any) -> Tensor:
    return ROI_POOL_BACKWARD.op(grad, rois, argmax, args[-4:], False)


def _roi_align(input: Tensor, rois: Tensor, scale: float, *args: Any) -> Tensor:
    height, width, ratio, aligned = args
    return roi_align(input, rois, (height, width), scale, ratio, aligned).contiguous()


def _roi_align_backward(grad: Tensor, rois: Tensor, scale: float, *args: Any) -> Tensor:
    _, _, *input_size, ratio, aligned = args
    return ROI_ALIGN_BACKWARD.op(grad, rois, input_size, False, [scale, scale], ratio, aligned)


def _nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return nms(boxes, scores, threshold)


_KERNELS: dict[str, Callable[..., Any]] = {
    "roi_pool": _roi_pool,
    "_roi_pool_backward": _roi_pool_backward,
    "roi_align": _roi_align,
    "_roi_align_backward": _roi_align_backward,
    "nms": _nms,
}


def _batched_nms(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
        # TorchScript and its traces are for other runtimes, which do not have our operator.
        if not torch.jit.is_scripting():
            ours = boxes.device.type in ("cpu", "npu") and not boxes.is_quantized
            if ours and not torch.jit.is_tracing():
                return torch.ops.ascend_ops.nms(boxes, scores, idxs, iou_threshold)
        return original(boxes, scores, idxs, iou_threshold)

    return batched_nms
