"""Computes where RoI align samples a rotated box. Every rounding here is part of the contract.

A sample's value jumps to 0 once it is more than a pixel outside the feature map. The positions must
therefore be exactly equal on every device.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.library.precision import widened
from ascend_ops.shared.roi_sampling import Bins, bins_from, is_on_axis, most_visited, neighbours
from ascend_ops.shared.roi_taps import (
    Origins,
    Reads,
    enumerate_counts,
    finite_boxes,
    pairs_within_boxes,
)

# The number of Taylor series terms that is enough for angles up to 45 degrees.
_TERMS = {torch.float32: 6, torch.float64: 9}


def cosine_and_sine(degrees: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the cosine and sine, which are exact at multiples of 90 degrees.

    They are computed from sums and products, because each device's own sine rounds differently.
    """
    degrees = degrees.fmod(360)
    quarters = (degrees * (1 / 90)).round()
    radians = (degrees - 90 * quarters) * (math.pi / 180)
    square = radians * radians
    cosine, sine = _series(square, 0), _series(square, 1) * radians
    quarters = quarters - 4 * (quarters * 0.25).floor()
    is_odd = (quarters == 1) | (quarters == 3)
    cosine, sine = torch.where(is_odd, -sine, cosine), torch.where(is_odd, cosine, sine)
    return torch.where(quarters >= 2, -cosine, cosine), torch.where(quarters >= 2, -sine, sine)


def series_coefficients(first_power: int, dtype: torch.dtype) -> list[float]:
    """Returns the Taylor coefficients of cosine (`first_power` 0) or sine (1), highest first."""
    return [(-1) ** k / math.factorial(2 * k + first_power) for k in range(_TERMS[dtype])][::-1]


def _series(square: Tensor, first_power: int) -> Tensor:
    highest, *others = series_coefficients(first_power, square.dtype)
    total = torch.full_like(square, highest)
    for coefficient in others:
        total = total * square + coefficient
    return total


class Frames(NamedTuple):
    """Rotated boxes on the feature map. Each field is [K, 1], and NaN for a non-finite box."""

    x: Tensor
    y: Tensor
    width: Tensor
    height: Tensor
    cosine: Tensor
    sine: Tensor

    def bins(self, counts: Sequence[int], sampling_ratio: int) -> tuple[Bins, Bins]:
        """Returns the bins along the box's height and width, measured from its centre."""
        down, across = (
            bins_from(side * -0.5, side, count, sampling_ratio)
            for side, count in zip((self.height, self.width), counts, strict=True)
        )
        return down, across


def frames_in_pixels(
    boxes: Tensor, scale: float | Tensor, aligned: bool, dtype: torch.dtype
) -> Frames:
    values = widened(boxes[:, 1:]).to(dtype)
    values = torch.where(finite_boxes(boxes, dtype).view(-1, 1), values, math.nan)
    centre, sides = (values[:, :4] * scale).split(2, dim=1)
    centre, sides = (centre - 0.5, sides) if aligned else (centre, sides.clamp(min=1))
    x, y = centre.split(1, dim=1)
    width, height = sides.split(1, dim=1)
    return Frames(x, y, width, height, *cosine_and_sine(values[:, 4:]))


def rotated_reads(
    boxes: Tensor,
    origins: Origins,
    input_size: Sequence[int],
    bins: Sequence[int],
    dtype: torch.dtype,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> tuple[Iterator[Reads], Tensor]:
    """Returns the pixels that the bins read, and the divisor of each box's sums.

    `boxes` must be on the host.
    """
    _, channels, height, width = input_size
    frames = frames_in_pixels(boxes, spatial_scale[0], aligned, dtype)
    down, across = frames.bins(bins, sampling_ratio)
    # The corners of the area in which samples count, relative to each box's centre.
    dx = frames.x.new_tensor([-1, width, -1, width]) - frames.x
    dy = frames.y.new_tensor([-1, -1, height, height]) - frames.y
    near = sampling_ratio <= 0, most_visited(height + width + 2)
    rows = _samples(down, dx * frames.sine + dy * frames.cosine, *near)
    columns = _samples(across, dx * frames.cosine - dy * frames.sine, *near)

    owners = Frames(*(field[columns.box, 0] for field in frames))
    # A sample's y, x and bin are each the sum of its row's part and its column's.
    by_row = (
        rows.offset * frames.cosine[rows.box, 0],
        rows.offset * frames.sine[rows.box, 0],
        origins.bin[rows.box] + rows.bin * bins[1],
    )
    by_column = (
        owners.y - columns.offset * owners.sine,
        owners.x + columns.offset * owners.cosine,
        columns.bin,
    )
    first_pixels = origins.pixel[rows.box]

    def reads() -> Iterator[Reads]:
        for i, j in pairs_within_boxes(rows.box, columns.box, len(boxes), 4 * channels):
            parts = zip(by_row, by_column, strict=True)
            y, x, bin = (a.index_select(0, i) + b.index_select(0, j) for a, b in parts)
            kept = (is_on_axis(y, height) & is_on_axis(x, width)).nonzero().view(-1)
            y, x, bin, i = (each.index_select(0, kept) for each in (y, x, bin, i))
            pixels, weights = _four_taps(y, x, height, width)
            pixels += first_pixels.index_select(0, i)
            yield Reads(bin.repeat(4), pixels.flatten(), weights.view(-1, 1))

    has_samples = (down.samples > 0) & (across.samples > 0)
    return reads(), torch.where(has_samples, down.samples * across.samples, 1)


def _four_taps(y: Tensor, x: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Returns the pixel indices in the flattened plane and their weights, each [2, 2, samples]."""
    (ys, down), (xs, across) = (
        (torch.stack([n.below, n.above]), torch.stack([1 - n.fraction, n.fraction]))
        for n in (neighbours(y, height), neighbours(x, width))
    )
    return ys[:, None] * width + xs, down[:, None] * across


class _Samples(NamedTuple):
    """The samples along one axis of the boxes, ordered by box."""

    box: Tensor
    bin: Tensor
    offset: Tensor


def _samples(bins: Bins, corners: Tensor, adaptive: bool, most: int) -> _Samples:
    """Returns the samples along one axis.

    Adaptive samples beyond the feature map's `corners` are left out, so that the size of the
    feature map bounds the work.
    """
    start, length, samples = bins
    first, visited = torch.zeros_like(start), samples.expand_as(start)
    if adaptive:
        low, high = (
            (edge - start) / (length / samples) for edge in corners.aminmax(dim=1, keepdim=True)
        )
        first = (low.floor() - 2).clamp(min=0).minimum(samples)
        visited = ((high.ceil() + 2).minimum(samples) - first).clamp(0, most)
    box, bin, i = enumerate_counts((visited.nan_to_num() * length.isfinite()).long())
    owners = Bins(start[box, bin], length[box, 0], samples[box, 0])
    return _Samples(box, bin, owners.positions(first[box, bin] + i))
