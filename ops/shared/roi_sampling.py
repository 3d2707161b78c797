"""Where RoI align takes its samples, along one axis, in torchvision's order of rounding.

All of it works on any device and reads no value, so it can be traced.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.library.precision import widened
from ascend_ops.shared.roi_taps import finite_boxes


def corners_in_pixels(boxes: Tensor, spatial_scale: Sequence[float], dtype: torch.dtype) -> Tensor:
    """[K, 4]: x1, y1, x2, y2 on the feature map. A box that is not finite is all NaN."""
    corners = widened(boxes[:, 1:]).to(dtype)
    corners = corners * corners.new_tensor([spatial_scale[1], spatial_scale[0]] * 2)
    return torch.where(finite_boxes(boxes, dtype).view(-1, 1), corners, math.nan)


def extent(edges: Tensor, aligned: bool) -> tuple[Tensor, Tensor]:
    """The start and the length of each box, as [K, 1], from its [K, 2] edges in pixels."""
    low, high = (edges - 0.5 if aligned else edges).split(1, dim=1)
    return low, high - low if aligned else (high - low).clamp(min=1)


def most_visited(size: int) -> int:
    """Adaptive samples are over half a pixel apart, so this many span the axis and both sides."""
    return 2 * size + 8


class Bins(NamedTuple):
    """The bins of K boxes. The three broadcast against each other."""

    start: Tensor  # [K, bins]
    length: Tensor  # [K, 1]
    samples: Tensor  # [K, 1], in each bin; a float, since a huge bin's would overflow an integer

    def window(self, size: int) -> tuple[Tensor, Tensor]:
        """For adaptive sampling: the first of a bin's samples to visit, and how many.

        The others lie off an axis of `size` pixels, so a huge bin costs no more than the axis.
        """
        start, length, samples = self
        most = most_visited(size)
        before_map = (((-1 - start) / (length / samples)).floor() - 2).clamp(min=0).minimum(samples)
        first = torch.where(samples > most, before_map, 0)
        return first, torch.where(start > size, 0, (samples - first).clamp(0, most))

    def positions(self, sample: Tensor) -> Tensor:
        """Where each bin's sample of this number lies. Pixel i lies at i."""
        return self.start + (sample + 0.5) * self.length / self.samples


def divide_into_bins(edges: Tensor, bins: int, sampling_ratio: int, aligned: bool) -> Bins:
    return bins_from(*extent(edges, aligned), bins, sampling_ratio)


def bins_from(low: Tensor, length: Tensor, bins: int, sampling_ratio: int) -> Bins:
    length = length / bins
    start = low + torch.arange(bins, device=low.device) * length
    samples = torch.full_like(length, sampling_ratio) if sampling_ratio > 0 else length.ceil()
    return Bins(start, length, samples)


class Neighbours(NamedTuple):
    """The two pixels around each position. Where it is not `on_map`, the sample counts as 0."""

    on_map: Tensor
    below: Tensor
    above: Tensor
    fraction: Tensor  # the weight of `above`


def is_on_axis(position: Tensor, size: int | Tensor) -> Tensor:
    return (position >= -1) & (position <= size)


def neighbours(position: Tensor, size: int | Tensor) -> Neighbours:
    """Up to a pixel beyond the axis, a position reads the pixel at the edge."""
    on_map = is_on_axis(position, size)
    position = torch.where(on_map, position.clamp(min=0), 0)
    below = position.long().clamp(max=size - 1)
    above = (below + 1).clamp(max=size - 1)
    return Neighbours(on_map, below, above, torch.where(above > below, position - below, 0))
