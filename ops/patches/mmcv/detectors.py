"""Replaces code in OpenMMLab's detectors that bypasses an operator, or waits or fails on NPU."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import ascend_ops
from ascend_ops.library.precision import compute_dtype
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.patches.mmcv.iou import in_degrees

_EXTRACTORS = "models.roi_heads.roi_extractors"
_MODELS_3D, _ASSIGN = "mmdet3d.models", "_assign_targets_by_points_inside"
_OFF_THE_MAP = -1e6  # works as a corner, a centre or a side of a box


@replaces("mmdet.models.losses.focal_loss", "FocalLoss.forward", wraps=True)
def _focal_loss(
    theirs: Callable[..., Tensor],
    self: Any,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    avg_factor: Any = None,
    reduction_override: str | None = None,
) -> Tensor:
    """Calls the focal loss operator, which MMDetection itself does only for CUDA tensors."""
    has_labels = (pred.dim(), target.dim()) == (2, 1) and self.use_sigmoid and not self.activated
    if not has_labels or reduction_override not in (None, "none", "mean", "sum"):
        return theirs(self, pred, target, weight, avg_factor, reduction_override)
    by_operator = sys.modules[theirs.__module__].sigmoid_focal_loss
    reduction = reduction_override or self.reduction
    loss = by_operator(pred, target, weight, self.gamma, self.alpha, reduction, avg_factor)
    return self.loss_weight * loss


@replaces(
    f"mmdet.{_EXTRACTORS}.single_level_roi_extractor", "SingleRoIExtractor.forward", wraps=True
)
@replaces(
    f"mmrotate.{_EXTRACTORS}.rotate_single_level_roi_extractor",
    "RotatedSingleRoIExtractor.forward",
    wraps=True,
)
def _extract(
    theirs: Callable[..., Tensor],
    self: Any,
    feats: Sequence[Tensor],
    rois: Tensor,
    roi_scale_factor: Any = None,
) -> Tensor:
    """Pools all levels in one call. The boxes are not rounded to the dtype of the feature maps."""
    layers = list(self.roi_layers)[: len(feats)]
    if len(layers) != len(feats) or not _align_alike(layers):
        return theirs(self, feats, rois, roi_scale_factor)
    first, rois = layers[0], rois.detach().to(feats[0].device, compute_dtype(feats[0].dtype))
    if len(feats) == 1:
        return first(feats[0], rois)
    is_rotated = hasattr(first, "clockwise")
    sides = rois[:, 3:5] if is_rotated else rois[:, 3:5] - rois[:, 1:3]
    has_level = sides[:, :1] * sides[:, 1:] >= 0  # the square root of a negative area is NaN
    levels = self.map_roi_levels(rois, len(feats)).clamp(0, len(feats) - 1)
    if roi_scale_factor is not None:
        rois = self.roi_rescale(rois, roi_scale_factor)
    # A box without a level gives zeros.
    rois = torch.cat([rois[:, :1], rois[:, 1:].masked_fill(~has_level, _OFF_THE_MAP)], 1)
    return ascend_ops.multi_scale_roi_align(
        list(feats),
        in_degrees(rois, first.clockwise) if is_rotated else rois,
        first.output_size,
        [layer.spatial_scale for layer in layers],
        first.sampling_ratio,
        first.aligned,
        levels=levels,
    ).contiguous()


def _align_alike(layers: Sequence[Any]) -> bool:
    """Returns whether all layers are MMCV's average RoI align and differ only in their scale."""
    ops = sys.modules["mmcv.ops"]

    def settings(layer: Any) -> tuple[Any, ...] | None:
        if type(layer) is ops.RoIAlignRotated:
            return layer.output_size, layer.sampling_ratio, layer.aligned, layer.clockwise
        if type(layer) is ops.RoIAlign and layer.pool_mode == "avg" and not layer.use_torchvision:
            return layer.output_size, layer.sampling_ratio, layer.aligned
        return None

    first = settings(layers[0])
    return first is not None and all(settings(layer) == first for layer in layers)


@replaces(f"{_MODELS_3D}.dense_heads.ssd_3d_head", f"SSD3DHead.{_ASSIGN}", wraps=True)
@replaces(f"{_MODELS_3D}.dense_heads.point_rpn_head", f"PointRPNHead.{_ASSIGN}", wraps=True)
@replaces(
    f"{_MODELS_3D}.middle_encoders.sparse_encoder",
    "SparseEncoderSASSD.calculate_pts_offsets",
    wraps=True,
)
def _with_a_wide_mask(theirs: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
    """Casts the mask to int64: callers use `max(dim)`, which lacks int32 before the 950."""
    mask, other = theirs(*args, **kwargs)
    return mask.long(), other
