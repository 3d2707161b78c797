"""RoiAlign with ``mode="max"``, which torchvision and ``roi_align`` do not have.

As ONNX's reference computes it, a bin is the largest weighted corner of any of its samples, rather
than the largest interpolated sample. Samples off the feature map count as 0.
"""

import torch
from torch import Tensor

from ascend_ops.shared.roi_sampling import (
    Bins,
    corners_in_pixels,
    divide_into_bins,
    most_visited,
    neighbours,
)


def roi_align_max(
    x: Tensor,
    boxes: Tensor,
    output_size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    _, channels, height, width = x.shape
    corners = corners_in_pixels(boxes, [spatial_scale] * 2, boxes.dtype)
    finite = corners.isfinite().all(dim=1)
    corners = corners.where(finite[:, None], 0)
    down = divide_into_bins(corners[:, 1::2], output_size[0], sampling_ratio, aligned)
    across = divide_into_bins(corners[:, 0::2], output_size[1], sampling_ratio, aligned)
    rows, row_weights = _taps(down, height, sampling_ratio)
    columns, column_weights = _taps(across, width, sampling_ratio)

    # Pixels and weights are [K, PH, PW, row taps, column taps].
    rows = boxes[:, 0, None, None].long() * height + rows
    pixels = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    values = x.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, pixels.flatten())
    result = (values.reshape(*pixels.shape, channels) * weights[..., None]).amax((3, 4))
    return result.where(finite[:, None, None, None], torch.nan).permute(0, 3, 1, 2).to(x.dtype)


def _taps(bins: Bins, size: int, sampling_ratio: int) -> tuple[Tensor, Tensor]:
    """Returns the pixels that each bin reads along an axis, and their weights: [K, bins, taps]."""
    bins = Bins(bins.start[..., None], bins.length[..., None], bins.samples[..., None])
    if sampling_ratio > 0:
        sample = torch.arange(sampling_ratio, device=bins.start.device)
    else:
        # Pad every bin to the largest sample count, by repeating its last sample.
        longest = torch.cat([bins.samples.flatten(), bins.samples.new_ones(1)]).amax()
        count = longest.clamp(max=most_visited(size)).long().item()
        torch._check(count >= 1)
        sample = bins.window(size)[0] + torch.arange(count, device=bins.start.device)
        sample = sample.minimum(bins.samples - 1)

    on_map, below, above, fraction = neighbours(bins.positions(sample), size)
    counts = on_map & (bins.samples > 0)
    weights = torch.cat([(1 - fraction) * counts, fraction * counts], dim=2)
    return torch.cat([below, above], dim=2), weights
