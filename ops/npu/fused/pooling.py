"""The fused routes of RoI pooling: one kernel, between copies to and from channels last."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import Operator
from ascend_ops.meta.multi_scale_roi_align import per_level
from ascend_ops.meta.roi import is_rotated
from ascend_ops.multi_scale_roi_align import MULTI_SCALE_ROI_ALIGN, MULTI_SCALE_ROI_ALIGN_BACKWARD
from ascend_ops.npu.fused import channels_last
from ascend_ops.npu.fused.channels_last import with_strides
from ascend_ops.npu.fused.launch import core_count, fused_route, launch, unspecialized
from ascend_ops.npu.fused.pyramid import MOST_LEVELS, Regions, pyramid_of
from ascend_ops.npu.transfers import upload
from ascend_ops.roi_align import ROI_ALIGN, ROI_ALIGN_BACKWARD
from ascend_ops.roi_align_rotated import ROI_ALIGN_ROTATED, ROI_ALIGN_ROTATED_BACKWARD
from ascend_ops.roi_pool import ROI_POOL, ROI_POOL_BACKWARD, ROI_POOL_WITH_ARGMAX
from ascend_ops.shared.roi_taps import image_indices, level_indices

# The constants of each kernel variant, by the number of channels that a program holds.
Tiles = dict[int, dict[str, int]]
_WINDOWS: Tiles = {256: {"ROWS": 8}, 128: {"ROWS": 16}, 64: {"ROWS": 16}}
_WINDOWS_WITH_ARGMAX: Tiles = {128: {"ROWS": 8}, 64: {"ROWS": 16}}
_PATCHES: Tiles = {256: {"COLUMNS": 4}, 128: {"COLUMNS": 4}, 64: {"COLUMNS": 8}}
_TAPS: Tiles = {256: {}, 64: {}}
_FIXED_COST = 48  # the overhead of a block of channels, as a number of channels
_MOST_BIN_ROWS = 16  # per work item
_MOST = 2**30  # limits pixels and work items, which the kernels count in 32 bits


def _too_large(input_size: Sequence[int], boxes: Tensor, bins: Sequence[int]) -> str | None:
    images, channels, height, width = input_size
    places = max(len(boxes) * math.prod(bins), max(images, 1) * height * width)
    if places * (channels // 128 + 1) >= _MOST:
        return "it takes under 2^30 pixels or bins, counted once for each 128 channels"
    return None


def _declines(input: Tensor, boxes: Tensor, output_size: Sequence[int]) -> str | None:
    return _too_large(input.shape, boxes, output_size)


def _declines_backward(grad: Tensor, boxes: Tensor, input_size: Sequence[int]) -> str | None:
    return _too_large(input_size, boxes, grad.shape[2:])


def _declines_pyramid_of(
    sizes: Sequence[Sequence[int]], boxes: Tensor, bins: Sequence[int]
) -> str | None:
    if len(sizes) > MOST_LEVELS:
        return f"it takes at most {MOST_LEVELS} feature maps, got {len(sizes)}"
    return _too_large(max(sizes, key=math.prod), boxes, bins)


def _declines_pyramid(
    features: Sequence[Tensor], boxes: Tensor, output_size: Sequence[int]
) -> str | None:
    return _declines_pyramid_of([each.shape for each in features], boxes, output_size)


def _declines_pyramid_backward(
    grad: Tensor, boxes: Tensor, input_sizes: Sequence[int]
) -> str | None:
    return _declines_pyramid_of(per_level(input_sizes, 4), boxes, grad.shape[2:])


def _declines_pool_backward(spatial_scale: Any, **rest: Any) -> str | None:
    if spatial_scale is None:
        return "it needs spatial_scale to find each bin's pixels"
    return _declines_backward(rest["grad"], rest["boxes"], rest["input_size"])


@fused_route(ROI_POOL, declines=_declines)
def _pool(out: Tensor, input: Tensor, boxes: Tensor, spatial_scale: Sequence[float]) -> None:
    from ascend_ops.npu.fused.kernels.roi_pool import forward

    regions = _regions("roi_pool", boxes, spatial_scale, input)
    _forward(forward, _WINDOWS, [out], [input], regions, None, None)


@fused_route(ROI_POOL_WITH_ARGMAX, declines=_declines)
def _pool_with_argmax(
    outs: tuple[Tensor, Tensor], input: Tensor, boxes: Tensor, spatial_scale: Sequence[float]
) -> None:
    from ascend_ops.npu.fused.kernels.roi_pool import forward

    regions = _regions("roi_pool", boxes, spatial_scale, input)
    _forward(forward, _WINDOWS_WITH_ARGMAX, outs, [input], regions)


@fused_route(ROI_POOL_BACKWARD, declines=_declines_pool_backward)
def _pool_backward(
    out: Tensor, grad: Tensor, boxes: Tensor, argmax: Tensor, spatial_scale: Sequence[float]
) -> None:
    from ascend_ops.npu.fused.kernels.roi_pool import backward

    regions = _regions("roi_pool_backward", boxes, spatial_scale, out)
    _backward(backward, _PATCHES, [out], [grad, argmax], regions)


def _fuse_alignment(name: str, forward: Operator, backward: Operator) -> None:
    @fused_route(forward, declines=_declines)
    def align(
        out: Tensor,
        input: Tensor,
        boxes: Tensor,
        spatial_scale: Sequence[float],
        sampling_ratio: int,
        aligned: bool,
    ) -> None:
        _align(out, [input], _regions(name, boxes, spatial_scale, input), sampling_ratio, aligned)

    @fused_route(backward, declines=_declines_backward)
    def spread(
        out: Tensor,
        grad: Tensor,
        boxes: Tensor,
        spatial_scale: Sequence[float],
        sampling_ratio: int,
        aligned: bool,
    ) -> None:
        regions = _regions(f"{name}_backward", boxes, spatial_scale, out)
        _align_backward([out], grad, regions, sampling_ratio, aligned)


_fuse_alignment("roi_align", ROI_ALIGN, ROI_ALIGN_BACKWARD)
_fuse_alignment("roi_align_rotated", ROI_ALIGN_ROTATED, ROI_ALIGN_ROTATED_BACKWARD)


@fused_route(MULTI_SCALE_ROI_ALIGN, declines=_declines_pyramid)
def _align_in_pyramid(
    out: Tensor,
    features: Sequence[Tensor],
    boxes: Tensor,
    levels: Tensor,
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> None:
    regions = _regions("multi_scale_roi_align", boxes, spatial_scales, features[0], levels)
    _align(out, features, regions, sampling_ratio, aligned)


@fused_route(MULTI_SCALE_ROI_ALIGN_BACKWARD, declines=_declines_pyramid_backward)
def _align_in_pyramid_backward(
    outs: Sequence[Tensor],
    grad: Tensor,
    boxes: Tensor,
    levels: Tensor,
    spatial_scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> None:
    regions = _regions("multi_scale_roi_align_backward", boxes, spatial_scales, outs[0], levels)
    _align_backward(outs, grad, regions, sampling_ratio, aligned)


def _align(
    out: Tensor, maps: Sequence[Tensor], regions: Regions, ratio: int, aligned: bool
) -> None:
    kernels, tiles = _alignment_kernels(regions)
    _forward(kernels.forward, tiles, [out], maps, regions, max(ratio, 0), int(aligned))


def _align_backward(
    outs: Sequence[Tensor], grad: Tensor, regions: Regions, ratio: int, aligned: bool
) -> None:
    kernels, tiles = _alignment_kernels(regions)
    _backward(kernels.backward, tiles, outs, [grad], regions, max(ratio, 0), int(aligned))


def _alignment_kernels(regions: Regions) -> tuple[ModuleType, Tiles]:
    from ascend_ops.npu.fused.kernels import roi_align, roi_align_rotated

    return (roi_align_rotated, _TAPS) if is_rotated(regions.boxes) else (roi_align, _WINDOWS)


def _regions(
    op: str,
    boxes: Tensor,
    scales: Sequence[float],
    feature_map: Tensor,
    levels: Tensor | None = None,
) -> Regions:
    """Uploads the boxes and levels.

    A kernel cannot raise, so a bad image index or level is an error only in a tensor on the host.
    """
    if boxes.is_cpu:
        image_indices(op, boxes, len(feature_map))
    if levels is not None:
        if levels.is_cpu:
            level_indices(op, levels, len(scales) // 2)
        levels = upload(levels.contiguous(), feature_map)
    return Regions(upload(boxes.float().contiguous(), feature_map), scales, levels)


def _forward(
    kernel: Any,
    tiles: Tiles,
    outs: Sequence[Tensor],
    maps: Sequence[Tensor],
    regions: Regions,
    *own: Any,
) -> None:
    def pool(targets: list[Tensor], sources: list[Tensor]) -> None:
        sources = channels_last.readable_maps(sources, regions)
        results = [channels_last.writable(target) for target in targets]
        tile = _tile(tiles, sources[0].shape[1])
        items, sizes = _items(sources[0], results[0], tile)
        launch(
            kernel,
            items,
            *(*with_strides(results[0]), pyramid_of(sources, regions.scales), *regions.arguments()),
            *(items, sizes, *(with_strides(results[1]) if results[1:] else own)),
            **tile,
        )
        for target, result in zip(targets, results, strict=True):
            channels_last.write_back(target, result)

    if outs[0].numel() > 0:
        for part in channels_last.channel_parts([*maps, *outs]):
            pool([out[:, part] for out in outs], [each[:, part] for each in maps])


def _backward(
    kernel: Any,
    tiles: Tiles,
    outs: Sequence[Tensor],
    grads: Sequence[Tensor],
    regions: Regions,
    *own: Any,
) -> None:
    """`grads` holds the gradient of the bins and, for roi_pool, their argmax."""

    def spread(targets: list[Tensor], sources: list[Tensor]) -> None:
        sources = [channels_last.readable(source) for source in sources]
        sums = channels_last.zero_sums(targets, regions)
        tile = _tile(tiles, sums[0].shape[1])
        items, sizes = _items(sums[0], sources[0], tile)
        teams, team = _teams(sums[0], items, tile)
        launch(
            kernel,
            teams * team,
            *(*with_strides(sources[0]), pyramid_of(sums, regions.scales), *regions.arguments()),
            *(items, sizes, team, *(with_strides(sources[1]) if sources[1:] else own)),
            **tile,
        )
        channels_last.write_back_sums(targets, sums, regions)

    if len(regions.boxes) == 0:
        for out in outs:
            out.zero_()
    elif any(out.numel() > 0 for out in outs):
        for part in channels_last.channel_parts(grads, outs):
            spread([out[:, part] for out in outs], [grad[:, part] for grad in grads])


def _tile(tiles: Tiles, channels: int) -> dict[str, int]:
    depth = min(tiles, key=lambda depth: math.ceil(channels / depth) * (depth + _FIXED_COST))
    return {**tiles[depth], "CHANNELS": depth}


def _items(feature_map: Tensor, bins: Tensor, tile: dict[str, int]) -> tuple[int, tuple[int, ...]]:
    """Returns the number of work items, and the kernels' `sizes` argument.

    If there are few boxes, each is split into rows of bins to keep every core busy.
    """
    from ascend_ops.npu.fused.kernels.pooling import BINS

    boxes, channels, high, wide = bins.shape
    strips = boxes * math.ceil(wide / BINS.value) * math.ceil(channels / tile["CHANNELS"])
    parts = max(2 * core_count(bins.device) // strips, math.ceil(high / _MOST_BIN_ROWS))
    rows = math.ceil(high / parts)
    sizes = len(feature_map), channels, high, wide, rows
    return strips * math.ceil(high / rows), unspecialized(sizes)


def _teams(sums: Tensor, items: int, tile: dict[str, int]) -> tuple[int, int]:
    """Returns the number of teams, and the programs per team. See `kernels.pooling.band_of`."""
    cores = core_count(sums.device)
    if not torch.are_deterministic_algorithms_enabled():
        return 1, min(items, cores)
    blocks = math.ceil(sums.shape[1] / tile["CHANNELS"])
    team = max(size for size in range(1, cores + 1) if blocks % size == 0)
    return cores // team, team
