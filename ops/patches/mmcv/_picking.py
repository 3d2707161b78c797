"""Chooses points and fetches their features, for the operators on sets of points."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ascend_ops.meta.checks import check_device, check_dtype


def first_true(mask: Tensor, count: int) -> Tensor:
    """[..., count]: the lowest places along the last axis that hold True, and then its length."""
    length = mask.shape[-1]
    # The NPU ranks floats on its fast cores.
    dtype = torch.float32 if length <= 2**24 else torch.float64
    places = torch.where(mask, torch.arange(length, dtype=dtype, device=mask.device), length)
    lowest = places.topk(min(count, length), largest=False).values
    return F.pad(lowest, (0, count - lowest.shape[-1]), value=length).int()


def pick(op: str, features: Tensor, indices: Tensor) -> Tensor:
    """[B, C, ...] from features [B, C, N] and indices [B, ...]."""
    check_dtype(op, "indices", indices, (torch.int32, torch.int64))
    check_device(op, "indices", indices, "features", features)
    batch, channels, points = features.shape
    flat = indices.flatten(1).long()
    if flat.numel() and (flat.is_cpu or points == 0):
        for index in map(int, flat.aminmax()):
            if not 0 <= index < points:
                raise IndexError(f"{op}: indices must be in [0, {points}), got {index}")
    # Checking them on the NPU would wait for it.
    flat = flat.clamp(0, points - 1)[:, None].expand(-1, channels, -1)
    return features.gather(2, flat).view(batch, channels, *indices.shape[1:])
