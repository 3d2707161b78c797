"""RoI align and its transpose in plain ATen, for upright and for rotated boxes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.precision import compute_dtype, widened
from ascend_ops.meta.roi import is_rotated
from ascend_ops.shared.long_sums import add_at
from ascend_ops.shared.roi_rotation import rotated_reads
from ascend_ops.shared.roi_sampling import Bins, corners_in_pixels, divide_into_bins, neighbours
from ascend_ops.shared.roi_taps import (
    Origins,
    Reads,
    Taps,
    as_rows,
    enumerate_counts,
    finite_boxes,
    from_rows,
    image_indices,
    level_indices,
    pair_taps,
)


def pool(
    op: str, input: Tensor, boxes: Tensor, output_size: Sequence[int], **sampling: Any
) -> Tensor:
    pixels = widened(as_rows(input))
    reads, samples = _reads(op, input, boxes, input.shape, output_size, **sampling)
    sums = pixels.new_zeros(
        len(boxes) * math.prod(output_size), pixels.shape[1], dtype=torch.float64
    )
    for read in reads:
        add_at(sums, read.bin, pixels[read.pixel] * read.weight)
    means = from_rows(sums, len(boxes), output_size) / samples
    return where_finite(boxes, means.to(input.dtype), math.nan)


def spread(
    op: str, grad: Tensor, boxes: Tensor, input_size: Sequence[int], **sampling: Any
) -> Tensor:
    """Returns the gradient of the feature map."""
    reads, samples = _reads(op, grad, boxes, input_size, grad.shape[2:], **sampling)
    images, channels, height, width = input_size
    shares = as_rows(widened(grad) / samples)
    sums = shares.new_zeros(images * height * width, channels, dtype=torch.float64)
    for read in reads:
        add_at(sums, read.pixel, shares[read.bin] * read.weight)
    return from_rows(sums, images, (height, width))


def where_finite(boxes: Tensor, pooled: Tensor, otherwise: float) -> Tensor:
    finite = finite_boxes(boxes, compute_dtype(pooled.dtype))
    return pooled.masked_fill(~finite.to(pooled.device), otherwise)


def _reads(
    op: str,
    like: Tensor,
    boxes: Tensor,
    input_size: Sequence[int],
    bins: Sequence[int],
    **sampling: Any,
) -> tuple[Iterator[Reads], Tensor]:
    boxes, dtype = boxes.cpu(), compute_dtype(like.dtype)
    origins = Origins.of(image_indices(op, boxes, input_size[0]), input_size, bins)
    if 0 in input_size:
        return iter(()), like.new_ones((), dtype=dtype)
    reads, samples = reads_on_host(boxes, origins, input_size, bins, dtype, **sampling)
    return (read.to(like.device) for read in reads), samples.to(like.device)[:, :, None, None]


def reads_on_host(boxes: Tensor, *args: Any, **sampling: Any) -> tuple[Iterator[Reads], Tensor]:
    """Returns the pixels that the bins read, and each box's samples per bin as [K, 1]."""
    return (rotated_reads if is_rotated(boxes) else _upright_reads)(boxes, *args, **sampling)


def boxes_by_level(op: str, images: int, boxes: Tensor, levels: Tensor, count: int) -> list[Tensor]:
    """Checks the image indices and levels, and returns the indices of each level's boxes."""
    image_indices(op, boxes, images)
    levels = level_indices(op, levels, count)
    return [(levels == level).nonzero().view(-1) for level in range(count)]


def _upright_reads(
    boxes: Tensor,
    origins: Origins,
    input_size: Sequence[int],
    bins: Sequence[int],
    dtype: torch.dtype,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> tuple[Iterator[Reads], Tensor]:
    corners = corners_in_pixels(boxes, spatial_scale, dtype)
    y, x = corners[:, 1::2], corners[:, ::2]
    rows, down = axis_taps(y, bins[0], input_size[2], sampling_ratio, aligned)
    columns, across = axis_taps(x, bins[1], input_size[3], sampling_ratio, aligned)
    return pair_taps(rows, columns, origins, input_size, bins), down * across


def axis_taps(
    edges: Tensor, bins: int, size: int, ratio: int, aligned: bool
) -> tuple[Taps, Tensor]:
    """Returns the taps of the bins between [K, 2] `edges`, and the divisor of each box's sums."""
    start, length, samples = all_bins = divide_into_bins(edges, bins, ratio, aligned)
    first, visited = torch.zeros_like(start), samples.expand_as(start)
    if ratio <= 0:
        first, visited = all_bins.window(size)
    box, bin, i = enumerate_counts((visited.nan_to_num() * length.isfinite() * (size > 0)).long())

    owners = Bins(start[box, bin], length[box, 0], samples[box, 0])
    on_map, *around = neighbours(owners.positions(first[box, bin] + i), size)
    box, bin, below, above, fraction = (field[on_map] for field in (box, bin, *around))
    pairs = (box, box), (bin, bin), (below, above), (1 - fraction, fraction)
    taps = Taps(*(torch.stack(pair, dim=1).flatten() for pair in pairs))
    return _merged(taps, bins, size), torch.where(samples > 0, samples, 1)


def _merged(taps: Taps, bins: int, size: int) -> Taps:
    """Merges a bin's taps on the same pixel, so that the feature map's size bounds the work."""
    # A tap of weight 0 stays separate, so that 0 * inf gives NaN as it would without merging.
    keys = ((taps.box * bins + taps.bin) * size + taps.pixel) * 2 + (taps.weight == 0)
    keys, merged = keys.unique(return_inverse=True)
    owner, pixels = keys // 2 // size, keys // 2 % size
    weights = taps.weight.new_zeros(len(keys), dtype=torch.float64)
    add_at(weights, merged, taps.weight)
    return Taps(owner // bins, owner % bins, pixels, weights.to(taps.weight.dtype))
