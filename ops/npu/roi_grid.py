"""The pixels that RoI align reads when all bins have the same few samples, as in most detectors.

The host then computes only the taps along each axis, for all levels at once. Every bin has the same
number of pairs of taps, so the device can form the pairs.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.meta.roi import is_rotated
from ascend_ops.shared.roi_rotation import frames_in_pixels
from ascend_ops.shared.roi_sampling import Bins, corners_in_pixels, divide_into_bins, neighbours


class Taps(NamedTuple):
    """The taps along one axis. A tap outside the feature map has an offset past all pixels."""

    offsets: Tensor
    weights: Tensor


class Grid(NamedTuple):
    """The row and column taps, which broadcast to [K, PH, PW, samples down, across, 2, 2]."""

    rows: Taps
    columns: Taps
    last_row: int  # the table's last row, which holds zeros

    def pairs(self, place: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the table rows and their weights. `place` is applied to each tensor first."""
        rows = (place(self.rows.offsets) + place(self.columns.offsets)).clamp_(max=self.last_row)
        return rows, place(self.rows.weights) * place(self.columns.weights)


def grid_of(
    boxes: Tensor,
    levels: Tensor,
    sizes: Sequence[Sequence[int]],
    bins: Sequence[int],
    scales: Sequence[Sequence[float]],
    sampling_ratio: int,
    aligned: bool,
) -> Grid:
    """Returns the taps of all bins, with float32 weights.

    They index a table that holds, for each image, its levels in order and then a row of zeros.
    """
    *starts, image_rows = accumulate((size[2] * size[3] for size in sizes), initial=0)
    image_rows += 1
    last_row = sizes[0][0] * image_rows - 1
    layouts = [(start, *size[2:]) for start, size in zip(starts, sizes, strict=True)]
    start, height, width = levels.new_tensor(layouts)[levels].view(-1, 3, 1, 1, 1, 1).unbind(1)
    start = start + boxes[:, 0].long().view_as(start) * image_rows
    scale = torch.tensor(scales, dtype=torch.float32, device="cpu")[levels]
    y, x = _positions(boxes, scale, bins, sampling_ratio, aligned)

    def taps(position: Tensor, size: Tensor, first: Tensor | int, step: Tensor | int) -> Taps:
        on_map, below, above, fraction = neighbours(position, size)
        offsets = [torch.where(on_map, first + each * step, last_row) for each in (below, above)]
        weights = torch.stack([1 - fraction, fraction], -1) / sampling_ratio
        return Taps(torch.stack([each.int() for each in offsets], -1), weights)

    rows, columns = taps(y, height, start, width), taps(x, width, 0, 1)
    return Grid(
        Taps(*(each.unsqueeze(-1) for each in rows)),
        Taps(*(each.unsqueeze(-2) for each in columns)),
        last_row,
    )


def _positions(
    boxes: Tensor, scale: Tensor, bins: Sequence[int], ratio: int, aligned: bool
) -> tuple[Tensor, Tensor]:
    """Returns y and x, which broadcast to [K, PH, PW, samples down, samples across]."""

    def along(down: Bins, across: Bins) -> tuple[Tensor, Tensor]:
        sample = torch.arange(ratio, device="cpu")
        v, u = (Bins(*(f[..., None] for f in each)).positions(sample) for each in (down, across))
        return v[:, :, None, :, None], u[:, None, :, None, :]

    if is_rotated(boxes):
        frames = frames_in_pixels(boxes, scale[:, :1], aligned, torch.float32)
        v, u = along(*frames.bins(bins, ratio))
        x, y, _, _, cosine, sine = (field[..., None, None, None] for field in frames)
        return (y - u * sine) + v * cosine, (x + u * cosine) + v * sine
    corners = corners_in_pixels(boxes, (1, 1), torch.float32)
    edges = corners[:, 1::2] * scale[:, :1], corners[:, ::2] * scale[:, 1:]
    return along(
        *(divide_into_bins(*axis, ratio, aligned) for axis in zip(edges, bins, strict=True))
    )
