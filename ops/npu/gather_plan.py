"""Plans, on the host, how stock operators pool bins of many sizes in few launches.

A block of the feature map becomes a table with one row per pixel and one column per channel. A bin
is a list of rows. Lists of similar length are padded to the same length, so that one gather and one
reduction serve them all. Blocks, tiles and gathers are sized to bound the scratch memory.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.npu.transfers import upload

# Size limits for one tensor. A few of each kind exist at once, and together stay under 256 MiB.
TABLE_BYTES = 32 * 2**20
TILE_BYTES = 32 * 2**20
GATHER_BYTES = 64 * 2**20
TILE_SLOTS = 2**21

# Row 0 of every table is not a pixel. It holds 0, and pads the lists.
PADDING_ROW = 0

# The padded lengths: 1, 2, 3, 4, 6, 8, 12, ... They are few, and padding adds less than 50%.
_LENGTHS = torch.tensor(sorted({n << k for n in (1, 3) for k in range(40)}), device="cpu")


class Axis(NamedTuple):
    """Along one axis, bin `p` of box `k` reads `pixels[first[k, p]:][: counts[k, p]]`."""

    first: Tensor
    counts: Tensor
    pixels: Tensor
    weights: Tensor | None = None


class Geometry(NamedTuple):
    images: Tensor  # [K]
    rows: Axis
    columns: Axis


class Block(NamedTuple):
    """The part of the feature map that one table holds, and the boxes on its images."""

    images: slice
    channels: slice
    boxes: Tensor


class Gather(NamedTuple):
    """Bins whose lists have the same padded length. The tensors are on the device."""

    bins: slice  # a range of the tile's bins, which are sorted by length
    rows: Tensor  # [bins, length]
    weights: Tensor  # [bins, length, 1], or [bins, length, 0] if the axes have no weights
    continues: bool  # whether these lists continue the previous gather's; only with weights


class Tile(NamedTuple):
    """A subset of a block's boxes that is pooled at once."""

    boxes: slice | Tensor  # indexes the K boxes on the device
    first_rows: Tensor  # on the host: the table row at which each box's image starts
    order: Tensor  # on the host: sorts the bins, flattened from [boxes, PH, PW], by length
    gathers: Iterable[Gather]  # can be iterated only once


def blocks(
    geometry: Geometry, input_size: Sequence[int], itemsize: int, chosen: Tensor | None = None
) -> Iterator[Block]:
    """Yields blocks that cover all boxes, or only the boxes whose indices are in `chosen`."""
    _, channels, height, width = input_size
    if channels == 0 or (chosen is not None and len(chosen) == 0):
        return
    plane, bins = max(height * width, 1), math.prod(_bin_counts(geometry))
    channel_step = max(min(TABLE_BYTES // plane, TILE_BYTES // bins) // itemsize, 1)
    image_step = max(TABLE_BYTES // (plane * channels * itemsize), 1)
    chosen = torch.arange(len(geometry.images), device="cpu") if chosen is None else chosen
    groups, order = (geometry.images[chosen] // image_step).sort(stable=True)
    for members in chosen[order].split(groups.unique_consecutive(return_counts=True)[1].tolist()):
        used = geometry.images[members]
        images = slice(int(used.min()), int(used.max()) + 1)
        for start in range(0, channels, channel_step):
            yield Block(images, slice(start, min(start + channel_step, channels)), members)


def table_of(map: Tensor, block: Block, dtype: torch.dtype) -> Tensor:
    part = map[block.images, block.channels]
    table = map.new_empty(1 + len(part) * math.prod(map.shape[2:]), part.shape[1], dtype=dtype)
    table[PADDING_ROW].zero_()
    pixels_of(table, part.shape).copy_(part)
    return table


def pixels_of(table: Tensor, shape: Sequence[int]) -> Tensor:
    """Returns a view of `table` in the shape of its block."""
    images, channels, height, width = shape
    return table[1:].view(images, height, width, channels).permute(0, 3, 1, 2)


def tiles(geometry: Geometry, block: Block, plane: Sequence[int], table: Tensor) -> Iterator[Tile]:
    row_bytes = table.shape[1] * table.itemsize
    most_boxes = max(TILE_BYTES // (row_bytes * math.prod(_bin_counts(geometry))), 1)
    # An upper bound on each box's slots, which are its list entries with their padding.
    down, across = (axis.counts[block.boxes].clamp(min=1).sum(1) for axis in geometry[1:])
    slots_before = torch.nn.functional.pad((down * across * 3 // 2).cumsum(0), (1, 0))
    start = 0
    while start < len(block.boxes):
        limit = slots_before[start] + TILE_SLOTS
        fitting = int(torch.searchsorted(slots_before, limit, right=True)) - 1
        end = min(max(fitting, start + 1), start + most_boxes)
        yield _tile(geometry, block, block.boxes[start:end], plane, table)
        start = end


def in_bin_order(tile: Tile, by_length: Tensor, bins: Sequence[int]) -> Tensor:
    """Rearranges results from [bins sorted by length, C] to [boxes, PH, PW, C]."""
    places = upload(tile.order.argsort().int(), by_length)
    return by_length.index_select(0, places).view(-1, *bins, by_length.shape[1])


def fill_with_nan(out: Tensor, finite: Tensor) -> None:
    """Sets the results of the non-finite boxes to NaN. `finite` is a mask on the host."""
    if not finite.all():
        out[upload((~finite).view(-1).nonzero().view(-1), out)] = out.new_full((), math.nan)


def _bin_counts(geometry: Geometry) -> tuple[int, int]:
    return geometry.rows.counts.shape[1], geometry.columns.counts.shape[1]


def _tile(
    geometry: Geometry, block: Block, boxes: Tensor, plane: Sequence[int], table: Tensor
) -> Tile:
    first_rows = 1 + (geometry.images[boxes] - block.images.start) * math.prod(plane)
    counts = geometry.rows.counts[boxes, :, None] * geometry.columns.counts[boxes, None, :]
    lengths, order = _LENGTHS[torch.searchsorted(_LENGTHS, counts.flatten())].sort(stable=True)
    rows, weights = _slots(geometry, boxes, first_rows, order, lengths, plane[1])

    first, last = int(boxes[0]), int(boxes[-1])
    is_a_run = last - first + 1 == len(boxes)
    index = slice(first, last + 1) if is_a_run else upload(boxes, table)
    return Tile(index, first_rows, order, _gathers(rows, weights, lengths, table))


def _gathers(rows: Tensor, weights: Tensor, lengths: Tensor, table: Tensor) -> Iterator[Gather]:
    if len(rows) <= TILE_SLOTS:  # otherwise this is one huge box, whose lists are uploaded in parts
        rows, weights = upload(rows, table), upload(weights, table)
    most = max(min(GATHER_BYTES // (table.shape[1] * table.itemsize), TILE_SLOTS), 1)
    bin, slot = 0, 0
    distinct, members = lengths.unique_consecutive(return_counts=True)
    for length, count in zip(distinct.tolist(), members.tolist(), strict=True):
        step, piece = max(most // length, 1), most if weights.shape[1] else length
        for done in range(0, count, step):
            size = min(step, count - done)
            slots = slice(slot, slot + size * length)
            lists = rows[slots].view(size, length), weights[slots].unflatten(0, (size, length))
            for start in range(0, length, piece):
                part, shares = (upload(each[:, start : start + piece], table) for each in lists)
                yield Gather(slice(bin, bin + size), part, shares, start > 0)
            bin, slot = bin + size, slots.stop


def _slots(
    geometry: Geometry,
    boxes: Tensor,
    first_rows: Tensor,
    order: Tensor,
    lengths: Tensor,
    width: int,
) -> tuple[Tensor, Tensor]:
    """Returns the padded lists of rows and of weights for the bins in `order`, concatenated."""
    _, down, across = geometry
    high, wide = _bin_counts(geometry)
    member, i, j = order // (high * wide), order // wide % high, order % wide
    box = boxes[member]
    columns = across.counts[box, j]
    counts = down.counts[box, i] * columns

    bin = torch.repeat_interleave(counts)
    tap = torch.arange(len(bin), device="cpu") - (counts.cumsum(0) - counts)[bin]
    y = down.first[box, i][bin] + tap // columns[bin]
    x = across.first[box, j][bin] + tap % columns[bin]
    slot = (lengths.cumsum(0) - lengths)[bin] + tap

    rows = torch.full([int(lengths.sum())], PADDING_ROW, dtype=torch.int32, device="cpu")
    rows[slot] = (first_rows[member][bin] + down.pixels[y] * width + across.pixels[x]).int()
    if down.weights is None or across.weights is None:
        return rows, rows.new_empty(len(rows), 0)
    weights = down.weights.new_zeros(len(rows))
    weights[slot] = down.weights[y] * across.weights[x]
    return rows, weights[:, None]
