"""The peak of each heat map, once it is resized bicubically to its box's size in pixels.

Resizing is a matrix product from each side, `down @ heat_map @ across.T`. The matrices have room
for a box as large as the image, and past a smaller box they repeat its last pixel. So every pixel
is tried, as in the model, and no size depends on a box.
"""

from contextlib import nullcontext

import torch
from torch import Tensor

from ascend_ops.detectors.selection import is_free_to_read

_MOST_PIXELS = 2**26  # that are held at once
_SHARPNESS = -0.75  # the `a` of Keys' cubic kernel, as torch has it


def locate_peaks(
    heat_maps: Tensor, boxes: Tensor, image_size: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """For [N, K, H, W] and boxes [N, 4] inside the image, (x, y) [N, K, 2] and values [N, K]."""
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

    rows = _row_maxima(heat_maps.detach(), down, across, pixels).argmax(2)
    best_down = down.gather(1, rows[..., None].expand(-1, -1, down.shape[2]))
    values, columns = ((best_down[..., None] * heat_maps).sum(2) @ across).max(2)
    peaks = torch.minimum(torch.stack([columns, rows], 2).float(), pixels[:, None] - 1)
    return (peaks + 0.5) * (size / pixels)[:, None] + corner[:, None], values


def _row_maxima(heat_maps: Tensor, down: Tensor, across: Tensor, pixels: Tensor) -> Tensor:
    """[N, K, height]: the highest value in each row of each resized map."""
    keypoints, height, width = heat_maps.shape[1], down.shape[1], across.shape[2]

    def of_some(maps: Tensor, down: Tensor, across: Tensor) -> Tensor:
        resized = (down[:, None] @ maps).flatten(1, 2) @ across
        return resized.amax(2).unflatten(1, (keypoints, down.shape[1]))

    if is_free_to_read(heat_maps):
        maxima = heat_maps.new_full((len(heat_maps), keypoints, height), -torch.inf)
        for box, (w, h) in enumerate(pixels.int().tolist()):
            one = slice(box, box + 1)
            maxima[one, :, :h] = of_some(heat_maps[one], down[one, :h], across[one, :, :w])
        return maxima
    boxes = max(1, _MOST_PIXELS // (keypoints * height * width))
    parts = heat_maps.split(boxes), down.split(boxes), across.split(boxes)
    return torch.cat([of_some(*part) for part in zip(*parts, strict=True)])


def _resizing(source: int, lengths: Tensor, room: int) -> Tensor:
    """[N, room, source]: the weights that stretch `source` values to each of the lengths."""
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
