"""static_detector: runs a torchvision detector so that no tensor size depends on the data."""

from torch import nn

from ascend_ops.detectors.base import StaticDetector
from ascend_ops.detectors.mirrored import OP, family_of
from ascend_ops.detectors.one_stage import StaticFCOS, StaticRetinaNet, StaticSSD
from ascend_ops.detectors.rcnn import StaticRCNN
from ascend_ops.library import as_ints
from ascend_ops.library.arguments import Integers

__all__ = ["static_detector"]

_FORMS: dict[str, type[StaticDetector]] = {
    "GeneralizedRCNN": StaticRCNN,
    "RetinaNet": StaticRetinaNet,
    "FCOS": StaticFCOS,
    "SSD": StaticSSD,
}


def static_detector(model: nn.Module, image_size: Integers) -> nn.Module:
    """Wrap a detector in a module that can be captured, compiled and exported.

    The module finds the same objects as ``model``, and shares its weights, thresholds and limits.
    The model's transform and anchors are read once, by this call, which runs the backbone on one
    blank image.

    Args:
        model: torchvision's Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS, SSD or SSDlite, with
            any backbone and heads, in eval mode.
        image_size: the (height, width) of every image, before the model resizes it.

    Returns:
        A module that takes one tensor ``[B, 3, height, width]`` and returns a dict. The dict has
        the model's own keys, each ``[B, limit, ...]``, and ``count`` ``[B]``. ``limit`` is the
        model's maximum number of detections. Past an image's ``count``, labels are -1 and all
        other values are 0.
    """
    form = _FORMS[family_of(model)]
    size = as_ints(OP, "image_size", image_size)
    if len(size) not in (1, 2) or min(size) < 1:
        raise ValueError(f"{OP}: image_size must be a positive (height, width), got {image_size}")
    return form(model, (size[0], size[-1])).eval()
