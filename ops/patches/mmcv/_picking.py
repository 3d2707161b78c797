"""Selects points and gathers their features, for the point cloud operators."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ascend_ops.meta.checks import check_device, check_dtype
from ascend_ops.shared.gathering import gather


def first_true(mask: Tensor, count: int) -> Tensor:
    """Returns the first `count` indices along the last axis at which `mask` is True.

    If there are too few, the result is padded with the length of that axis.
    """
    length = mask.shape[-1]
    # The NPU runs `topk` on its fast cores for floats.
    dtype = torch.float32 if length <= 2**24 else torch.float64
    places = torch.where(mask, torch.arange(length, dtype=dtype, device=mask.device), length)
    lowest = places.topk(min(count, length), largest=False).values
    return F.pad(lowest, (0, count - lowest.shape[-1]), value=length).int()


def pick(op: str, features: Tensor, indices: Tensor) -> Tensor:
    """Gathers [B, C, ...] from `features` [B, C, N] at `indices` [B, ...]."""
    check_dtype(op, "indices", indices, (torch.int32, torch.int64))
    check_device(op, "indices", indices, "features", features)
    batch, channels, points = features.shape
    flat = indices.flatten(1).long()
    if flat.numel() and (flat.is_cpu or points == 0):
        for index in map(int, flat.aminmax()):
            if not 0 <= index < points:
                raise IndexError(f"{op}: indices must be in [0, {points}), got {index}")
    # Checking the indices on the NPU would need a wait, so we clamp them.
    flat = flat.clamp(0, points - 1)[:, None].expand(-1, channels, -1)
    return gather(features, 2, flat).view(batch, channels, *indices.shape[1:])
