"""Patches torchvision's MultiScaleRoIAlign, through the function that it looks up at each call."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.precision import widened
from ascend_ops.meta.checks import known
from ascend_ops.multi_scale_roi_align import multi_scale_roi_align
from ascend_ops.patches.patch import replace_attribute
from ascend_ops.patches.torchvision._functions import are_ours, export_test
from ascend_ops.patches.torchvision._patch import PATCH
from ascend_ops.patches.torchvision._pooling import exceeds_our_limits
from ascend_ops.shared.roi_arguments import image_column

_OFF_THE_MAP = -4  # in pixels


@PATCH.step
def _replace_multi_scale_roi_align(undo: ExitStack) -> None:
    from torchvision.ops import poolers

    name = "_multiscale_roi_align"
    replace_attribute(undo, poolers, name, _instead_of(getattr(poolers, name)))


def _instead_of(theirs: Callable[..., Tensor]) -> Callable[..., Tensor]:
    is_exporting = export_test()

    @functools.wraps(theirs)
    def pool(*arguments: Any) -> Tensor:
        # Scripts, traces and exported programs may run in processes that lack our operator.
        if is_exporting() or not _is_plain(*arguments):
            return theirs(*arguments)
        return _pool(*arguments)

    vars(pool)["__prepare_scriptable__"] = lambda: theirs
    return pool


def _pool(
    features: list[Tensor],
    boxes: list[Tensor],
    output_size: Sequence[int],
    sampling_ratio: int,
    scales: list[float],
    mapper: Callable[[list[Tensor]], Tensor],
) -> Tensor:
    corners = torch.cat(boxes).detach()
    wanted = mapper([corners]).float()  # every chip clamps floats on its vector cores
    levels = wanted.clamp(0, len(features) - 1)
    # torchvision returns zeros for a box whose level has no feature map.
    corners = widened(corners).masked_fill((levels != wanted)[:, None], _OFF_THE_MAP / min(scales))
    rois = torch.cat([image_column(boxes, corners.dtype), corners], dim=1)
    pooled = multi_scale_roi_align(
        features, rois, output_size, scales, sampling_ratio, levels=levels.long()
    )
    return pooled.contiguous()  # torchvision's callers `view` it


def _is_plain(
    features: Any, boxes: Any, output_size: Any, sampling_ratio: Any, scales: Any, mapper: Any
) -> bool:
    """Returns whether our operator takes this call. If not, torchvision pools level by level."""
    if mapper is None or scales is None or not 1 < len(features) == len(scales):
        return False
    first = features[0]
    return (
        isinstance(boxes, (list, tuple))
        and are_ours(*features, *boxes)
        and all(each.dtype == first.dtype and each.dim() == 4 for each in features)
        and all(known(each.shape[d] == first.shape[d]) for each in features for d in (0, 1))
        and known(0 < len(boxes) <= first.shape[0])
        and all(each.dim() == 2 and each.shape[1] == 4 for each in boxes)
        and len(output_size) == 2
        and min(output_size) > 0
        and not exceeds_our_limits(min(scales), output_size, sampling_ratio)
    )
