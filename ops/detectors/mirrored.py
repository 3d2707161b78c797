"""Checks that the parts of a detector that the static form reimplements are unmodified."""

import functools
import sys
from typing import Any

from torch import nn

OP = "static_detector"

_DETECTING = "forward", "postprocess_detections"
_TRANSFORM = "forward", "normalize", "resize", "batch_images", "postprocess"


def family_of(model: Any) -> str:
    """Returns the name of the torchvision class whose logic `model` runs."""
    # If `model` is such a detector, this package has already been imported.
    if detection := sys.modules.get("torchvision.models.detection"):
        rcnn = detection.generalized_rcnn.GeneralizedRCNN
        for family in (rcnn, detection.RetinaNet, detection.FCOS, detection.ssd.SSD):
            if isinstance(model, family):
                _check_parts(model, family)
                return family.__name__
    raise TypeError(
        f"{OP}: model must be torchvision's Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS, SSD "
        f"or SSDlite, got {type(model).__name__}"
    )


def check_eval_mode(name: str, module: nn.Module) -> None:
    if module.training:
        raise ValueError(f"{OP}: {name} must be in eval mode, got training mode; call model.eval()")


def _check_parts(model: Any, family: type) -> None:
    from torchvision.models.detection import FCOS, RetinaNet, anchor_utils, roi_heads, rpn
    from torchvision.models.detection._utils import BoxCoder, BoxLinearCoder
    from torchvision.models.detection.ssd import SSD
    from torchvision.models.detection.transform import GeneralizedRCNNTransform
    from torchvision.ops import MultiScaleRoIAlign

    for name, module in model.named_modules(prefix="model"):
        check_eval_mode(name, module)

    def check(path: str, kind: type, *methods: str) -> None:
        _check_part(path, functools.reduce(getattr, path.split(".")[1:], model), kind, methods)

    grid, decoding = anchor_utils.AnchorGenerator, ("decode", "decode_single")
    check("model.transform", GeneralizedRCNNTransform, *_TRANSFORM)
    if family in (RetinaNet, FCOS, SSD):
        check("model", family, *_DETECTING, "eager_outputs")
        is_grid = isinstance(model.anchor_generator, grid)
        generator = grid if is_grid or family is not SSD else anchor_utils.DefaultBoxGenerator
        check("model.anchor_generator", generator, "forward")
        if family is FCOS:
            check("model.box_coder", BoxLinearCoder, "decode")
        else:
            check("model.box_coder", BoxCoder, *decoding)
        return
    check("model", family, "forward", "eager_outputs")
    check("model.rpn", rpn.RegionProposalNetwork, "forward", "filter_proposals", "_get_top_n_idx")
    check("model.rpn.anchor_generator", grid, "forward")
    check("model.rpn.box_coder", BoxCoder, *decoding)
    check("model.roi_heads", roi_heads.RoIHeads, *_DETECTING, "has_keypoint")
    check("model.roi_heads.box_coder", BoxCoder, *decoding)
    for branch in branches_of(model.roi_heads):
        check(f"model.roi_heads.{branch}_roi_pool", MultiScaleRoIAlign, "forward")


def branches_of(heads: Any) -> list[str]:
    return ["box"] + ["mask"] * heads.has_mask() + ["keypoint"] * heads.has_keypoint()


def _check_part(path: str, part: Any, kind: type, methods: tuple[str, ...]) -> None:
    if not isinstance(part, kind):
        raise TypeError(
            f"{OP}: {path} must be torchvision's {kind.__name__}, got {type(part).__name__}"
        )
    for method in methods:
        if getattr(getattr(part, method), "__func__", None) is not getattr(kind, method):
            raise TypeError(
                f"{OP}: {path}.{method} must be that of torchvision's {kind.__name__}, which the "
                f"static form mirrors, got another in this {type(part).__name__}"
            )
    if isinstance(part, nn.Module) and (part._forward_hooks or part._forward_pre_hooks):
        raise ValueError(
            f"{OP}: {path} must have no forward hook, since the static form never calls it"
        )
