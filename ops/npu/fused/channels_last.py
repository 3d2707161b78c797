"""Converts the tensors of RoI pooling to the kernels' channels-last layout, and back.

All feature maps of a pyramid are converted in one launch.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.npu.fused.launch import SCRATCH_BYTES, launch, unspecialized
from ascend_ops.npu.fused.pyramid import Regions, pyramid_of

_WHOLE_BLOCKS = 256  # channels
# Boxes are few if, at this many pixels each, they would not cover the feature maps.
_BOX_PIXELS = 1024
_MOST_FEW_BOXES = 128  # each row is tested against all of them


def with_strides(tensor: Tensor) -> tuple[Any, ...]:
    """Returns an [A, C, H, W] tensor with dense channels and its strides, as kernel arguments."""
    return tensor, unspecialized(tensor.stride(dim) for dim in (0, 2, 3))


def channel_parts(tensors: Sequence[Tensor], sums: Sequence[Tensor] = ()) -> Iterator[slice]:
    """Returns as few channel slices as the scratch memory allows.

    The scratch memory holds the copies of `tensors` and the float32 copies of `sums`.
    """
    channels = tensors[0].shape[1]
    scratch = sum(tensor.nbytes for tensor in tensors if not _has_dense_channels(tensor))
    scratch += sum(4 * each.numel() for each in sums if not _takes_sums(each))
    step = max(SCRATCH_BYTES * channels // max(scratch, 1), 1)
    if _WHOLE_BLOCKS <= step < channels:
        step -= step % _WHOLE_BLOCKS
    else:
        step = math.ceil(channels / math.ceil(channels / step))
    return (slice(first, first + step) for first in range(0, channels, step))


def readable(tensor: Tensor) -> Tensor:
    """Returns `tensor`, or a copy if its channels are not dense."""
    return tensor if _has_dense_channels(tensor) else _empty_like(tensor).copy_(tensor)


def readable_maps(maps: Sequence[Tensor], regions: Regions) -> list[Tensor]:
    """Returns `maps` with dense channels. A copy may hold only the pixels that the boxes reach."""
    copies = [each if _has_dense_channels(each) else _empty_like(each) for each in maps]
    if not _is_for_our_kernel(maps, copies, regions):
        return [write_back(copy, each) for each, copy in zip(maps, copies, strict=True)]
    _copy_maps("PLANES_TO_PIXELS", maps, copies, regions)
    return copies


def writable(out: Tensor) -> Tensor:
    return out if _has_dense_channels(out) else _empty_like(out)


def write_back(out: Tensor, values: Tensor) -> Tensor:
    return out if values is out else out.copy_(values)


def zero_sums(outs: Sequence[Tensor], regions: Regions) -> list[Tensor]:
    """Returns float32 accumulators for `outs`, with dense channels, zeroed where boxes reach."""
    sums = [out if _takes_sums(out) else _empty_like(out, torch.float32) for out in outs]
    is_planar = _is_for_our_kernel(outs, sums, regions)
    if is_planar or len(outs) > 1:
        _copy_maps("CLEAR_PIXELS", sums, sums, regions, everywhere=not is_planar)
    else:
        sums[0].permute(0, 2, 3, 1).zero_()
    return sums


def write_back_sums(outs: Sequence[Tensor], sums: Sequence[Tensor], regions: Regions) -> None:
    if _is_for_our_kernel(outs, sums, regions):
        _copy_maps("PIXELS_TO_PLANES", outs, sums, regions)
    elif len(outs) > 1 and outs[0].dtype != sums[0].dtype and all(map(_has_dense_channels, outs)):
        _copy_maps("CAST_PIXELS", outs, sums, regions, everywhere=True)
    else:
        for out, values in zip(outs, sums, strict=True):
            write_back(out, values)


def _has_dense_channels(tensor: Tensor) -> bool:
    """A single channel of any size counts as dense, and therefore needs no scratch memory."""
    channels = tensor.shape[1]
    apart = all(tensor.shape[dim] == 1 or tensor.stride(dim) >= channels for dim in (2, 3))
    return tensor.numel() == 0 or (apart and (channels == 1 or tensor.stride(1) == 1))


def _has_dense_rows(tensor: Tensor) -> bool:
    _, channels, _, width = tensor.shape
    return (width == 1 or tensor.stride(3) == 1) and (channels == 1 or tensor.stride(1) >= width)


def _takes_sums(out: Tensor) -> bool:
    return out.dtype is torch.float32 and _has_dense_channels(out)


def _empty_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    count, channels, height, width = tensor.shape
    return tensor.new_empty(count, height, width, channels, dtype=dtype).permute(0, 3, 1, 2)


def _are_few(regions: Regions, maps: Sequence[Tensor]) -> bool:
    pixels = sum(each.numel() // each.shape[1] for each in maps)
    return len(regions.boxes) <= min(pixels // _BOX_PIXELS, _MOST_FEW_BOXES)


def _is_for_our_kernel(maps: Sequence[Tensor], copies: Sequence[Tensor], regions: Regions) -> bool:
    """Returns whether to copy with our kernel.

    CANN's copy is used for a single whole feature map, and for strides that our kernel cannot read.
    """
    planes = [each for each, copy in zip(maps, copies, strict=True) if copy is not each]
    are_planes = len(planes) > 0 and all(map(_has_dense_rows, planes))
    return are_planes and (len(maps) > 1 or _are_few(regions, maps))


def _copy_maps(
    action: str,
    maps: Sequence[Tensor],
    copies: Sequence[Tensor],
    regions: Regions,
    everywhere: bool = False,
) -> None:
    from ascend_ops.npu.fused.kernels import near_boxes as kernels

    images, channels = maps[0].shape[:2]
    if action != "CLEAR_PIXELS":  # a feature map that needs no copy gets no rows
        copies = [
            copy[:, :, :0] if copy is each else copy
            for each, copy in zip(maps, copies, strict=True)
        ]
    are_planes = "PLANES" in action
    near = len(regions.boxes) if not everywhere and _are_few(regions, maps) else -1
    rows = images * sum(copy.shape[2] for copy in copies)
    launch(
        kernels.copy_near_boxes,
        rows * math.ceil(channels / kernels.CHANNELS.value),
        *regions.arguments(),
        pyramid_of(maps, regions.scales, (0, 1, 2) if are_planes else (0, 2, 3)),
        pyramid_of(copies, regions.scales),
        unspecialized([images, channels, near, regions.boxes.shape[1]]),
        ACTION=getattr(kernels, action).value,
    )
