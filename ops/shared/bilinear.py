"""Bilinear sampling of a zero-padded feature map, in stock operators."""

from typing import NamedTuple

import torch
from torch import Tensor


class Tap(NamedTuple):
    """One of the four pixels around each position."""

    pixel: Tensor  # row * width + column, as int64; clamped to a valid pixel outside the map
    on_map: Tensor
    weight: Tensor  # also set outside the feature map, where the pixel's value must count as 0


def bilinear_taps(y: Tensor, x: Tensor, height: int, width: int) -> list[Tap]:
    """Returns the top left, top right, bottom left and bottom right taps of each position.

    Pixel i lies at position i. The weights are differentiable. At an integer position, the
    derivative is the one towards the next pixel. If a position is not finite, its taps are outside
    the feature map and their weights are NaN.
    """
    columns = _axis_taps(x, width)
    return [
        Tap(
            row.pixel * width + column.pixel, row.on_map & column.on_map, row.weight * column.weight
        )
        for row in _axis_taps(y, height)
        for column in columns
    ]


def _axis_taps(position: Tensor, size: int) -> list[Tap]:
    below = position.detach().floor()
    fraction = position - below
    taps = []
    for pixel, weight in (below, 1 - fraction), (below + 1, fraction):
        on_map = (pixel >= 0) & (pixel < size)
        # From 2^24 on, float32 may round `size` up, so the index is clamped as an integer.
        taps.append(Tap(torch.where(on_map, pixel, 0).long().clamp(max=size - 1), on_map, weight))
    return taps
