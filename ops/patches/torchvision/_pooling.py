"""Shared by roi_pool and roi_align, so that they accept every call that torchvision accepts."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator
from ascend_ops.meta.roi import MAX_BINS, MAX_SAMPLING_RATIO
from ascend_ops.patches.torchvision._patch import replaces

_MOST_SAMPLES = math.isqrt(2**31)  # per axis; more overflow torchvision's count for a bin


def exceeds_our_limits(scale: float, bins: Sequence[int], ratio: int = 0) -> bool:
    torchvision_takes = min(bins) >= 0 and ratio <= _MOST_SAMPLES
    return torchvision_takes and (
        scale <= 0 or 0 in bins or max(bins) > MAX_BINS or ratio > MAX_SAMPLING_RATIO
    )


def run(operator: Operator, unlimited: bool, values: Tensor, rois: Tensor, *args: Any) -> Any:
    """Returns the operator's results, contiguous because torchvision's callers `view` them."""
    kernel = functools.partial(_reference, operator) if unlimited else operator.op
    try:
        results = kernel(values, rois, *args)
    except IndexError:  # torchvision truncates a fractional image index
        whole = torch.cat([rois[:, :1].trunc(), rois[:, 1:]], dim=1)
        if torch.equal(whole[:, 0], rois[:, 0]):
            raise
        results = kernel(values, whole, *args)
    if isinstance(results, Tensor):
        return results.contiguous()
    return tuple(result.contiguous() for result in results)


def _reference(operator: Operator, values: Tensor, rois: Tensor, *args: Any) -> Any:
    """Runs the reference, which has no limits, on the host, because it needs float64.

    The reference checks no tensor, so the shape rule does that first.
    """
    meta.roi_pool(values, rois, [1, 1], [1, 1])
    on_host = [arg.cpu() if isinstance(arg, Tensor) else arg for arg in (values, rois, *args)]
    results = operator.reference(*on_host)
    if isinstance(results, Tensor):
        return results.to(values.dtype).to(values.device)
    maxima, argmax = results
    return maxima.to(values.device), argmax.int().to(values.device)


def autocast_on_npu(name: str) -> None:
    """Makes the operator run in float32 under NPU autocast, as torchvision does on other devices.

    Autocast lowers the dtype of a feature map but not of its boxes, and torchvision's shape rules
    refuse that mix.
    """

    @replaces(name, ("AutocastPrivateUse1",))
    def in_float32(input: Tensor, rois: Tensor, *args: Any) -> Any:
        op: Callable[..., Any] = getattr(torch.ops.torchvision, name)
        with torch.autocast(input.device.type, enabled=False):
            results = op(input.float(), rois.float(), *args)
        if isinstance(results, Tensor):
            return results.to(input.dtype)
        return results[0].to(input.dtype), results[1]
