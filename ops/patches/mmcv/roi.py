"""MMCV's RoI pooling. Results are contiguous, since its models flatten them with `view`."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.modules.utils import _pair

import ascend_ops
from ascend_ops.library import as_int, as_ints
from ascend_ops.library.precision import compute_dtype, widened
from ascend_ops.meta.checks import FLOATS, check_dtype, check_shape, require
from ascend_ops.patches.mmcv._devices import onto
from ascend_ops.patches.mmcv._patch import replaces
from ascend_ops.patches.mmcv._sampling import FeatureMap
from ascend_ops.patches.mmcv.iou import in_degrees
from ascend_ops.shared.gathering import gather
from ascend_ops.shared.roi_taps import image_indices

Size = int | Sequence[int]
_MOST_SAMPLES = 4096  # the limit in pixels on a side of a box, with sampling_ratio=0


@replaces("roi_align", "roi_align", "RoIAlignFunction")
def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    settings = output_size, spatial_scale, sampling_ratio, aligned
    if pool_mode == "avg":
        return ascend_ops.roi_align(input, rois, *settings).contiguous()
    if pool_mode != "max":
        raise ValueError(f"roi_align: pool_mode must be 'avg' or 'max', got {pool_mode!r}")

    def largest(feature_map: FeatureMap, image: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return feature_map.sum_of_samples(image[..., None], y[..., None], x[..., None]).max(3)[0]

    no_samples = torch.finfo(input.dtype).min
    return _pool_samples("roi_align", largest, no_samples, input, rois, None, *settings)


@replaces("deform_roi_pool", "deform_roi_pool", "DeformRoIPoolFunction")
def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """Runs RoI align with each bin shifted by `gamma * offset` times the size of its box."""
    op, settings = "deform_roi_pool", (output_size, spatial_scale, sampling_ratio, True)
    if offset is None or offset.numel() == 0:
        return ascend_ops.roi_align(input, rois, *settings).contiguous()
    check_shape(op, "offset", offset, [len(rois), 2, *_checked_bins(op, input, rois, output_size)])

    def mean(feature_map: FeatureMap, image: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return feature_map.sum_of_samples(image, y, x) / y.shape[-1]

    return _pool_samples(op, mean, 0, input, rois, gamma * widened(offset), *settings)


def _pool_samples(
    op: str,
    pool: Callable[[FeatureMap, Tensor, Tensor, Tensor], Tensor],
    no_samples: float,
    input: Tensor,
    rois: Tensor,
    shift: Tensor | None,
    output_size: Size,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Pools the samples of RoI align. `pool` maps positions [K, PH, PW, S] to [K, PH, PW, C]."""
    bins = _checked_bins(op, input, rois, output_size)
    # Unless `sampling_ratio` is given, the number of samples depends on the boxes.
    boxes = rois.detach() if sampling_ratio > 0 else rois.detach().cpu()
    if boxes.is_cpu:
        image_indices(op, boxes, len(input))
    boxes = boxes.to(compute_dtype(input.dtype))
    corners = boxes[:, 1:] * spatial_scale - (0.5 if aligned else 0)
    sides = corners[:, 2:] - corners[:, :2]
    sides = sides if aligned else sides.clamp(min=1)
    groups = _by_sample_counts(op, sides, bins, sampling_ratio)
    geometry = onto(input, torch.cat([boxes[:, :1], corners[:, :2], sides], 1))
    feature_map, parts = FeatureMap(input), []
    for (down, across), members in groups.items():
        chosen = onto(input, members)
        image, left, top, width, height = geometry[chosen].T[..., None, None, None]
        if shift is not None:
            left = left + width * shift[chosen, 0, :, :, None]
            top = top + height * shift[chosen, 1, :, :, None]
        if down * across == 0:
            parts.append(
                feature_map.rows.new_full((len(members), *bins, input.shape[1]), no_samples)
            )
            continue
        sample = torch.arange(down * across, device="cpu")
        y = _positions(top, height, bins[0], (-1, 1, 1), onto(top, sample // across), down)
        x = _positions(left, width, bins[1], (-1, 1), onto(top, sample % across), across)
        # The device cannot raise, so an invalid image index gives NaN, as on the fused route.
        known = image.nan_to_num().clamp(0, len(input) - 1).floor()
        pooled = pool(feature_map, known.long(), *torch.broadcast_tensors(y, x))
        parts.append(torch.where(known == image, pooled, math.nan))
    order = onto(input, torch.cat(list(groups.values())).argsort())
    return torch.cat(parts).index_select(0, order).permute(0, 3, 1, 2).to(input.dtype).contiguous()


def _checked_bins(op: str, input: Tensor, rois: Tensor, output_size: Size) -> list[int]:
    check_dtype(op, "input", input, FLOATS)
    check_shape(op, "input", input, ["N", "C", "H", "W"])
    check_shape(op, "rois", rois, ["K", 5])
    bins = as_ints(op, "output_size", _pair(output_size))
    require(
        len(bins) == 2 and min(bins) > 0,
        lambda: f"{op}: output_size must be one or two positive sizes, got {output_size}",
    )
    return bins


def _by_sample_counts(
    op: str, sides: Tensor, bins: Sequence[int], sampling_ratio: int
) -> dict[tuple[int, int], Tensor]:
    """Groups the box indices, on the host, by the number of sample rows and columns in a bin."""
    if sampling_ratio > 0 or len(sides) == 0:
        return {(max(sampling_ratio, 1),) * 2: torch.arange(len(sides), device="cpu")}
    if not (sides.abs() <= _MOST_SAMPLES).all():
        raise ValueError(
            f"{op}: with sampling_ratio=0, a side of rois must be at most {_MOST_SAMPLES} pixels "
            f"of the feature map, got {sides.abs().max():g}"
        )
    counts = (sides.flip(1) / sides.new_tensor(bins)).ceil().clamp(min=0).long()
    distinct, kind = counts.unique(dim=0, return_inverse=True)
    return {tuple(pair): (kind == i).nonzero()[:, 0] for i, pair in enumerate(distinct.tolist())}


def _positions(
    start: Tensor, side: Tensor, bins: int, axis: tuple[int, ...], sample: Tensor, samples: int
) -> Tensor:
    step = side / bins
    first = start + torch.arange(bins, device=start.device).view(axis) * step
    return first + (sample + 0.5) * step / samples


@replaces("roi_pool", "roi_pool", "RoIPoolFunction")
def roi_pool(input: Tensor, rois: Tensor, output_size: Size, spatial_scale: float = 1.0) -> Tensor:
    """Pools each bin as a separate box, since MMCV rounds each bin outwards, and not the box."""
    bins = _checked_bins("roi_pool", input, rois, output_size)
    boxes = widened(rois.detach())
    low, high = boxes[:, 1:3] * spatial_scale, (boxes[:, 3:] + 1) * spatial_scale
    x1, x2 = (edge[:, None] for edge in _bin_edges(low[:, :1], high[:, :1], bins[1]))
    y1, y2 = (edge[..., None] for edge in _bin_edges(low[:, 1:], high[:, 1:], bins[0]))
    cells = torch.stack(torch.broadcast_tensors(boxes[:, :1, None], x1, y1, x2, y2), -1)
    pooled = ascend_ops.roi_pool(input, cells.view(-1, 5), 1)
    return pooled.reshape(len(rois), *bins, input.shape[1]).permute(0, 3, 1, 2).contiguous()


def _bin_edges(low: Tensor, high: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Returns the first and last pixel of each bin. An empty bin gets -2, off the feature map."""
    # Divide by a tensor: for a scalar, a device may multiply by the reciprocal instead.
    step = (high - low) / torch.full_like(low, bins)
    edges = torch.arange(bins + 1, device=low.device) * step + low
    first, last = edges[:, :-1].floor().clamp(min=0), edges[:, 1:].ceil().clamp(max=2**23) - 1
    is_empty = (high <= low) | (last < first)
    return first.masked_fill(is_empty, -2), last.masked_fill(is_empty, -2)


@replaces("roi_align_rotated", "roi_align_rotated", "RoIAlignRotatedFunction")
def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    settings = output_size, spatial_scale, sampling_ratio, aligned
    return ascend_ops.roi_align_rotated(input, in_degrees(rois, clockwise), *settings).contiguous()


@replaces("riroi_align_rotated", "riroi_align_rotated", "RiRoIAlignRotatedFunction")
def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: Size,
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    """Runs rotated RoI align, then rotates each group of orientation channels by the angle."""
    num_orientations = as_int("riroi_align_rotated", "num_orientations", num_orientations)
    pooled = roi_align_rotated(
        features, rois, out_size, spatial_scale, num_samples, False, clockwise
    )
    require(
        num_orientations > 0 and features.shape[1] % num_orientations == 0,
        lambda: (
            f"riroi_align_rotated: num_orientations must divide the {features.shape[1]} channels, "
            f"got {num_orientations}"
        ),
    )
    runs = widened(pooled).unflatten(1, (-1, num_orientations))
    turn = widened(rois.detach())[:, 5, None, None, None, None] * (num_orientations / math.tau)
    orientation = torch.arange(num_orientations, device=rois.device).view(-1, 1, 1)
    source = orientation - turn.floor().nan_to_num().long()
    this, following = (
        gather(runs, 2, (index % num_orientations).expand_as(runs))
        for index in (source, source + 1)
    )
    fraction = turn - turn.floor()
    return ((1 - fraction) * this + fraction * following).flatten(1, 2).to(pooled.dtype)
