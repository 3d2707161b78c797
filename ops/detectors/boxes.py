"""Decodes a head's predictions into boxes. Each step rounds as the model does, also in 16 bits."""

from typing import Any

import torch
from torch import Tensor, nn

from ascend_ops.detectors.constants import Constant


class DeltaDecoder(nn.Module):
    """Mirrors BoxCoder: (dx, dy) shift an anchor relative to its size, and exp(dw, dh) scale it."""

    def __init__(self, coder: Any) -> None:
        super().__init__()
        self.weights = Constant(coder.weights) if set(coder.weights) != {1} else None
        self.largest_growth = coder.bbox_xform_clip

    def forward(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        """Returns the boxes. Both arguments are [..., 4], and are broadcast together."""
        low, high = anchors.to(deltas.dtype).split(2, -1)
        if self.weights is not None:
            deltas = deltas / self.weights.cast(deltas)
        shift, growth = deltas.split(2, -1)
        size = high - low
        centre = shift * size + (low + 0.5 * size)
        reach = 0.5 * (growth.clamp(max=self.largest_growth).exp() * size)
        return torch.cat([centre - reach, centre + reach], -1)


class DistanceDecoder(nn.Module):
    """Mirrors BoxLinearCoder: four distances lead from an anchor's centre to the box's sides."""

    def __init__(self, coder: Any) -> None:
        super().__init__()
        self.in_anchor_sides = coder.normalize_by_size

    def forward(self, distances: Tensor, anchors: Tensor) -> Tensor:
        low, high = anchors.to(distances.dtype).split(2, -1)
        before, after = distances.split(2, -1)
        if self.in_anchor_sides:
            size = high - low
            before, after = before * size, after * size
        centre = 0.5 * (low + high)
        return torch.cat([centre - before, centre + after], -1)


def is_at_least(boxes: Tensor, side: float) -> Tensor:
    """Returns whether both sides of each box are at least `side` long. NaN gives False."""
    x1, y1, x2, y2 = boxes.unbind(-1)
    return torch.minimum(x2 - x1, y2 - y1) >= side
