"""Computes where RoI align samples along one axis, in torchvision's order of rounding.

These functions work on any device and read no value on the host, so they can be traced.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.library.precision import widened
from ascend_ops.shared.roi_taps import finite_boxes


def corners_in_pixels(boxes: Tensor, spatial_scale: Sequence[float], dtype: torch.dtype) -> Tensor:
    """Returns [K, 4] x1, y1, x2, y2 on the feature map. A non-finite box is all NaN."""
    corners = widened(boxes[:, 1:]).to(dtype)
    corners = corners * corners.new_tensor([spatial_scale[1], spatial_scale[0]] * 2)
    return torch.where(finite_boxes(boxes, dtype).view(-1, 1), corners, math.nan)


def extent(edges: Tensor, aligned: bool) -> tuple[Tensor, Tensor]:
    """Returns the start and length of each box, as [K, 1], from its [K, 2] edges in pixels."""
    low, high = (edges - 0.5 if aligned else edges).split(1, dim=1)
    return low, high - low if aligned else (high - low).clamp(min=1)


def most_visited(size: int) -> int:
    """Returns how many adaptive samples are enough to span `size` pixels and both margins.

    Adaptive samples are more than half a pixel apart.
    """
    return 2 * size + 8


class Bins(NamedTuple):
    """The bins of K boxes along one axis. The three fields broadcast against each other."""

    start: Tensor  # [K, bins]
    length: Tensor  # [K, 1]
    samples: Tensor  # [K, 1], per bin; a float, because a huge bin would overflow an integer

    def window(self, size: int) -> tuple[Tensor, Tensor]:
        """Returns the first adaptive sample to visit in each bin, and the number to visit.

        The other samples lie outside the `size` pixels of the axis, so a huge bin costs no more
        than the whole axis.
        """
        start, length, samples = self
        most = most_visited(size)
        before_map = (((-1 - start) / (length / samples)).floor() - 2).clamp(min=0).minimum(samples)
        first = torch.where(samples > most, before_map, 0)
        return first, torch.where(start > size, 0, (samples - first).clamp(0, most))

    def positions(self, sample: Tensor) -> Tensor:
        """Returns the position of sample number `sample` in each bin. Pixel i lies at i."""
        return self.start + (sample + 0.5) * self.length / self.samples


def divide_into_bins(edges: Tensor, bins: int, sampling_ratio: int, aligned: bool) -> Bins:
    return bins_from(*extent(edges, aligned), bins, sampling_ratio)


def bins_from(low: Tensor, length: Tensor, bins: int, sampling_ratio: int) -> Bins:
    length = length / bins
    start = low + torch.arange(bins, device=low.device) * length
    samples = torch.full_like(length, sampling_ratio) if sampling_ratio > 0 else length.ceil()
    return Bins(start, length, samples)


class Neighbours(NamedTuple):
    """The two pixels around each position. Where `on_map` is false, the sample counts as 0."""

    on_map: Tensor
    below: Tensor
    above: Tensor
    fraction: Tensor  # the weight of `above`


def is_on_axis(position: Tensor, size: int | Tensor) -> Tensor:
    return (position >= -1) & (position <= size)


def neighbours(position: Tensor, size: int | Tensor) -> Neighbours:
    """Returns the pixels around each position. Up to a pixel outside, both are the edge pixel."""
    on_map = is_on_axis(position, size)
    position = torch.where(on_map, position.clamp(min=0), 0)
    below = position.long().clamp(max=size - 1)
    above = (below + 1).clamp(max=size - 1)
    return Neighbours(on_map, below, above, torch.where(above > below, position - below, 0))
