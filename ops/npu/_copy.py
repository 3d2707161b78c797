"""Copies on the device that aclnnInplaceCopy cannot make alone: complex32, and ranks over 8."""

import itertools

import torch
from torch import Tensor

from ascend_ops._folding import NPU_MAX_RANK


def copy_any(target: Tensor, source: Tensor) -> None:
    """`target.copy_(source)`, in one launch unless over 8 dimensions remain after merging."""
    if source.is_complex():
        target, source = torch.view_as_real(target), torch.view_as_real(source)
    if target.dim() <= NPU_MAX_RANK:
        target.copy_(source)
    elif target.numel() > 0:
        target, source = _merged(target, source.expand_as(target))
        extra = target.shape[: max(target.dim() - NPU_MAX_RANK, 0)]
        for index in itertools.product(*map(range, extra)):
            target[index].copy_(source[index])


def _merged(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Views of both with as few dimensions as their strides allow, the shortest first."""
    dims = [d for d in zip(target.shape, target.stride(), source.stride(), strict=True) if d[0] > 1]
    merged = [(1, 0, 0)]
    for size, to_stride, from_stride in sorted(dims, key=lambda dim: dim[1]):
        inner, inner_to, inner_from = merged[-1]
        if (to_stride, from_stride) == (inner * inner_to, inner * inner_from):
            merged[-1] = (inner * size, inner_to, inner_from)
        else:
            merged.append((size, to_stride, from_stride))
    sizes, to_strides, from_strides = zip(*sorted(merged), strict=True)
    return target.as_strided(sizes, to_strides), source.as_strided(sizes, from_strides)
