"""Code that the references of roi_pool and roi_align share.

Both are separable: along each axis a bin has a list of taps, and it reads every pair of a row tap
and a column tap. The geometry is computed on the host, where division is correctly rounded.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_CHUNK_ELEMENTS = 2**22


class Taps(NamedTuple):
    """The pixels that the bins read along one axis, ordered by box."""

    box: Tensor
    bin: Tensor
    pixel: Tensor
    weight: Tensor


class Reads(NamedTuple):
    """Bin `bin` of the flattened [K, PH, PW] reads pixel `pixel` of the flattened [N, H, W]."""

    bin: Tensor
    pixel: Tensor
    weight: Tensor

    def to(self, device: torch.device) -> "Reads":
        return Reads(*(field.to(device) for field in self))


def image_indices(op: str, boxes: Tensor, images: int) -> Tensor:
    index = boxes[:, 0].cpu().double()
    bad = ~((index >= 0) & (index < images) & (index == index.floor()))
    if bad.any():
        box = int(bad.nonzero()[0])
        raise IndexError(
            f"{op}: boxes[{box}, 0] must be an image index, a whole number in [0, {images}), "
            f"got {index[box]:.15g}"
        )
    return index.long()


def level_indices(op: str, levels: Tensor, count: int) -> Tensor:
    levels = levels.cpu()
    bad = (levels < 0) | (levels >= count)
    if bad.any():
        box = int(bad.nonzero()[0])
        raise IndexError(
            f"{op}: levels[{box}] must be the index of a feature map, in [0, {count}), "
            f"got {int(levels[box])}"
        )
    return levels


def places_on_host(boxes: Tensor, levels: Tensor | None = None) -> dict[str, Tensor]:
    """Copies `boxes` and `levels` to the host with one wait, and returns them by name."""
    boxes = boxes.detach()
    if levels is None:
        return {"boxes": boxes.cpu()}
    # The blocking copy of the boxes also waits for the copy of the levels. A compiler may swap the
    # two copies, so its tensors, which are subclasses, get a blocking copy here too.
    is_waited_for = not boxes.is_cpu and type(levels) is Tensor
    levels = levels.contiguous().to("cpu", non_blocking=is_waited_for)
    return {"boxes": boxes.cpu(), "levels": levels}


def enumerate_counts(counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns (box, bin, i) for each i below `counts[box, bin]`."""
    flat = counts.flatten()
    owner = torch.repeat_interleave(flat)
    position = torch.arange(len(owner), device="cpu") - (flat.cumsum(0) - flat)[owner]
    return owner // counts.shape[1], owner % counts.shape[1], position


class Origins(NamedTuple):
    """For each box, the indices in `Reads` of its first bin and of its image's first pixel."""

    bin: Tensor
    pixel: Tensor

    @staticmethod
    def of(images: Tensor, input_size: Sequence[int], bins: Sequence[int]) -> "Origins":
        boxes = torch.arange(len(images), device="cpu")
        return Origins(boxes * math.prod(bins), images * math.prod(input_size[2:]))


def pairs_within_boxes(
    row_boxes: Tensor, column_boxes: Tensor, boxes: int, channels: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the indices of every row and column that share a box. Both lists are ordered by box.

    The pairs come in chunks, which bound the memory for one value per pair and channel.
    """
    per_box = torch.bincount(column_boxes, minlength=boxes)
    counts, first_columns = per_box[row_boxes], (per_box.cumsum(0) - per_box)[row_boxes]
    ends, total = counts.cumsum(0), int(counts.sum())
    chunk = max(_CHUNK_ELEMENTS // max(channels, 8), 1)
    for first in range(0, total, chunk):
        last = min(first + chunk, total)
        low, high = torch.searchsorted(ends, ends.new_tensor([first, last - 1]), right=True)
        own = slice(int(low), int(high) + 1)
        starts = ends[own] - counts[own]
        row = torch.repeat_interleave(ends[own].clamp(max=last) - starts.clamp(min=first))
        shifts = (first_columns[own] - starts).index_select(0, row)
        yield row.add_(low), shifts.add_(torch.arange(first, last, device="cpu"))


def pair_taps(
    rows: Taps, columns: Taps, origins: Origins, input_size: Sequence[int], bins: Sequence[int]
) -> Iterator[Reads]:
    """Yields the reads for every pair of a row tap and a column tap of one box, in chunks."""
    _, channels, _, width = input_size
    down = (
        origins.bin[rows.box] + rows.bin * bins[1],
        origins.pixel[rows.box] + rows.pixel * width,
        rows.weight,
    )
    for row, column in pairs_within_boxes(rows.box, columns.box, len(origins.bin), channels):
        bin, pixel, weight = (field.index_select(0, row) for field in down)
        across = [field.index_select(0, column) for field in columns[1:]]
        yield Reads(bin.add_(across[0]), pixel.add_(across[1]), weight.mul_(across[2])[:, None])


def as_rows(tensor: Tensor) -> Tensor:
    """Rearranges [A, C, H, W] to [A * H * W, C]."""
    return tensor.permute(0, 2, 3, 1).flatten(0, 2)


def from_rows(rows: Tensor, count: int, plane: Sequence[int]) -> Tensor:
    return rows.view(count, *plane, rows.shape[1]).permute(0, 3, 1, 2)


def finite_boxes(boxes: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns a [K, 1, 1, 1] mask of the boxes whose coordinates are all finite in `dtype`."""
    return boxes[:, 1:].to(dtype).isfinite().all(1)[:, None, None, None]
