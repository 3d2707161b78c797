"""What the references of roi_pool and roi_align share.

Both are separable: along each axis a bin has a list of taps, and it reads every pair of a row tap
and a column tap. Geometry is worked out on the host, where division is correctly rounded.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.library.precision import widened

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
    """Both by name, after one wait for the device."""
    boxes = boxes.detach()
    if levels is None:
        return {"boxes": boxes.cpu()}
    if boxes.is_cpu or levels.is_cpu:
        return {"boxes": boxes.cpu(), "levels": levels.cpu()}
    boxes = widened(boxes)
    both = torch.cat([boxes, levels[:, None].to(boxes.dtype)], dim=1).cpu()
    return {"boxes": both[:, :-1], "levels": both[:, -1].long()}


def enumerate_counts(counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(box, bin, i) for each i below `counts[box, bin]`."""
    flat = counts.flatten()
    owner = torch.repeat_interleave(flat)
    position = torch.arange(len(owner), device="cpu") - (flat.cumsum(0) - flat)[owner]
    return owner // counts.shape[1], owner % counts.shape[1], position


def pairs_within_boxes(
    row_boxes: Tensor, column_boxes: Tensor, boxes: int, channels: int
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """(box, row, column) for each row and column of one box. Both lists are ordered by box.

    They come in chunks that bound the memory of one value per pair and channel.
    """
    row_counts = torch.bincount(row_boxes, minlength=boxes)
    column_counts = torch.bincount(column_boxes, minlength=boxes)
    first_row, first_column = (n.cumsum(0) - n for n in (row_counts, column_counts))
    pairs = row_counts * column_counts
    ends, total = pairs.cumsum(0), int(pairs.sum())
    chunk = max(_CHUNK_ELEMENTS // max(channels, 8), 1)
    for first in range(0, total, chunk):
        pair = torch.arange(first, min(first + chunk, total), device="cpu")
        box = torch.searchsorted(ends, pair, right=True)
        within = pair - (ends - pairs)[box]
        row = first_row[box] + within // column_counts[box]
        yield box, row, first_column[box] + within % column_counts[box]


def pair_taps(
    rows: Taps,
    columns: Taps,
    images: Tensor,
    input_size: Sequence[int],
    bins: Sequence[int],
    device: torch.device,
) -> Iterator[Reads]:
    """Every read, in chunks."""
    _, channels, height, width = input_size
    for box, row, column in pairs_within_boxes(rows.box, columns.box, len(images), channels):
        yield Reads(
            ((box * bins[0] + rows.bin[row]) * bins[1] + columns.bin[column]).to(device),
            ((images[box] * height + rows.pixel[row]) * width + columns.pixel[column]).to(device),
            (rows.weight[row] * columns.weight[column]).to(device)[:, None],
        )


def as_rows(tensor: Tensor) -> Tensor:
    """[A, C, H, W] as [A * H * W, C]."""
    return tensor.permute(0, 2, 3, 1).flatten(0, 2)


def from_rows(rows: Tensor, count: int, plane: Sequence[int]) -> Tensor:
    return rows.view(count, *plane, rows.shape[1]).permute(0, 3, 1, 2)


def finite_boxes(boxes: Tensor, dtype: torch.dtype) -> Tensor:
    """[K, 1, 1, 1]: whether all of a box's coordinates are finite in `dtype`."""
    return boxes[:, 1:].to(dtype).isfinite().all(1)[:, None, None, None]
