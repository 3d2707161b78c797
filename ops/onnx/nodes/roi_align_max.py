"""RoiAlign with ``mode="max"``, which torchvision and ``roi_align`` do not have.

As ONNX's reference computes it, a bin is the largest weighted corner of any of its samples, rather
than the largest interpolated sample. Samples off the map count as 0.
"""

import torch
from torch import Tensor


def roi_align_max(
    x: Tensor,
    boxes: Tensor,
    output_size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    _, channels, height, width = x.shape
    corners = boxes[:, 1:] * spatial_scale - (0.5 if aligned else 0.0)
    finite = corners.isfinite().all(dim=1)
    x1, y1, x2, y2 = corners.where(finite[:, None], 0).unbind(1)
    rows, row_weights = _taps(y1, y2, output_size[0], height, sampling_ratio, aligned)
    columns, column_weights = _taps(x1, x2, output_size[1], width, sampling_ratio, aligned)

    # Cells and weights are [K, PH, PW, row taps, column taps].
    rows = boxes[:, 0, None, None].long() * height + rows
    cells = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    values = x.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, cells.flatten())
    result = (values.reshape(*cells.shape, channels) * weights[..., None]).amax((3, 4))
    return result.where(finite[:, None, None, None], torch.nan).permute(0, 3, 1, 2).to(x.dtype)


def _taps(
    start: Tensor, end: Tensor, bins: int, length: int, sampling_ratio: int, aligned: bool
) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each bin reads and their weights, as [K, bins, taps]."""
    size = ((end - start) if aligned else (end - start).clamp(min=1))[:, None, None] / bins
    origin = start[:, None, None] + torch.arange(bins, device=start.device)[:, None] * size
    if sampling_ratio > 0:
        grid = torch.full_like(size, sampling_ratio)
        sample = torch.arange(sampling_ratio, device=start.device)
    else:
        # Samples are over half a cell apart, so a run this long covers the map and both its sides.
        grid = size.ceil()
        run = torch.cat([grid.flatten(), grid.new_ones(1)]).amax().clamp(max=2 * length + 8)
        count = run.long().item()
        torch._check(count >= 1)
        last = (grid - 1).clamp(min=0)
        first = ((-1 - origin) * grid / size - 1.5).floor().nan_to_num().clamp(min=0)
        sample = (first + torch.arange(count, device=start.device)).minimum(last)

    position = origin + (sample + 0.5) * size / grid.clamp(min=1)
    on_map = (grid > 0) & (position >= -1) & (position <= length)
    position = position.clamp(0, length - 1)
    low = position.floor()
    cells = torch.cat([low, (low + 1).clamp(max=length - 1)], dim=2).long()
    return cells, torch.cat([(low + 1 - position) * on_map, (position - low) * on_map], dim=2)
