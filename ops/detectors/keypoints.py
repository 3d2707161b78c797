"""Finds the peak of each heat map after a bicubic resize to the size of its box in pixels.

The resize is two matrix products, `down @ heat_map @ across.T`. The matrices are large enough for a
box the size of the image, and beyond a smaller box they repeat its last pixel. So every pixel is
compared, as in the model, and no tensor size depends on a box.
"""

from contextlib import nullcontext

import torch
from torch import Tensor

from ascend_ops.detectors.selection import is_free_to_read

_MOST_PIXELS = 2**26  # the most resized pixels to hold in memory at once
_SHARPNESS = -0.75  # the `a` of Keys' cubic kernel, as in torch
_OVERSHOOT = 0.19  # a pixel's negative weights add up to at most -a / 4
_ROUNDING = 1e-5


def locate_peaks(
    heat_maps: Tensor, boxes: Tensor, image_size: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Returns the (x, y) [N, K, 2] and the values [N, K] of the peaks.

    `heat_maps` is [N, K, H, W]. `boxes` [N, 4] must lie inside the image.
    """
    device = heat_maps.device.type
    is_casting = device != "meta" and torch.is_autocast_enabled(device)
    with torch.autocast(device, enabled=False) if is_casting else nullcontext():
        return _locate_peaks(heat_maps.float(), boxes.float(), image_size)


def _locate_peaks(
    heat_maps: Tensor, boxes: Tensor, image_size: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    corner, far_corner = boxes.detach().split(2, 1)
    size = (far_corner - corner).clamp(min=1)
    pixels = size.ceil()
    widths, heights = pixels.unbind(1)
    height, width = image_size
    if is_free_to_read(heat_maps) and len(boxes):
        width, height = pixels.amax(0).int().tolist()
    down = _resizing(heat_maps.shape[2], heights, height)
    across = _resizing(heat_maps.shape[3], widths, width).transpose(1, 2)

    maps = heat_maps.detach()
    if is_free_to_read(maps):
        rows = _hopeful_row_maxima(maps, down, across, pixels).argmax(2)
    else:
        rows = _row_maxima(maps, down, across).argmax(2)
    best_down = down.gather(1, rows[..., None].expand(-1, -1, down.shape[2]))
    values, columns = ((best_down[..., None] * heat_maps).sum(2) @ across).max(2)
    peaks = torch.minimum(torch.stack([columns, rows], 2).float(), pixels[:, None] - 1)
    return (peaks + 0.5) * (size / pixels)[:, None] + corner[:, None], values


def _row_maxima(heat_maps: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Returns [N, K, height]: the highest value in each row of each resized heat map."""
    keypoints, height, width = heat_maps.shape[1], down.shape[1], across.shape[2]
    step = max(1, _MOST_PIXELS // (keypoints * height * width))
    parts = zip(heat_maps.split(step), down.split(step), across.split(step), strict=True)
    maxima = [((d[:, None] @ maps).flatten(1, 2) @ a).amax(2) for maps, d, a in parts]
    return torch.cat(maxima).unflatten(1, (keypoints, height))


def _hopeful_row_maxima(heat_maps: Tensor, down: Tensor, across: Tensor, pixels: Tensor) -> Tensor:
    """Returns `_row_maxima` at each box's own size.

    Rows that cannot hold the peak are skipped, and get -inf.
    """
    maxima = heat_maps.new_full((*heat_maps.shape[:2], down.shape[1]), -torch.inf)
    keypoints = torch.arange(heat_maps.shape[1], device="cpu")
    for box, (width, height) in enumerate(pixels.int().tolist()):
        rows, widening = down[box, :height] @ heat_maps[box], across[box, :, :width]
        low, high = rows.amin(2), rows.amax(2)
        reached = (rows[keypoints, high.argmax(1)] @ widening).amax(1, True)
        bound = high + _OVERSHOOT * (high - low) + _ROUNDING * high.abs()
        is_hopeful = ~(bound < reached)
        maxima[box, :, :height][is_hopeful] = (rows[is_hopeful] @ widening).amax(1)
    return maxima


def _resizing(source: int, lengths: Tensor, room: int) -> Tensor:
    """Returns the weights [N, room, source] that resize `source` values to each of `lengths`."""
    lengths = lengths[:, None, None]
    steps = torch.arange(max(room, 4), dtype=lengths.dtype, device=lengths.device)
    pixel = torch.minimum(steps[:room, None], lengths - 1)
    position = (torch.full_like(lengths, source) / lengths) * (pixel + 0.5) - 0.5
    taps = position.floor() + (steps[:4] - 1)
    distance, a = (position - taps).abs(), _SHARPNESS
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    weights = lengths.new_zeros(lengths.shape[0], room, source)
    return weights.scatter_add(
        2, taps.clamp(0, source - 1).long(), torch.where(distance > 1, far, near)
    )
