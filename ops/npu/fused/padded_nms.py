"""The fused route of padded_nms, and the batched suppression that multiclass_nms also uses."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.meta.checks import INTEGERS
from ascend_ops.nms import PADDED_NMS
from ascend_ops.npu.fused.launch import (
    DTYPES,
    SCRATCH_BYTES,
    core_count,
    fused_route,
    launch,
    unspecialized,
)
from ascend_ops.npu.fused.nms import comparison
from ascend_ops.shared.nms import rounded_threshold

MAX_CANDIDATES = 2**23  # per image

_TILE = 1024  # candidates that are compared at once
_BLOCKS = 2  # blocks that all cores mark; more if the limit is over 8,192
_FEWEST_TILES = 8  # in the first stretch after those blocks
_KEY_TILE, _TABLE_TILE, _RESULT_TILE = 4096, 64, 8
_TABLE_BYTES = 2**18  # the most that the table and overlaps take per image in a large batch


class Source(NamedTuple):
    """The boxes and categories of the candidates in `order`. See `kernels.candidates`."""

    order: Tensor  # [B, L], dense
    boxes: Tensor  # [B, ..., 4], dense float32
    categories: Tensor  # [B, period, 0 to 2 words as float32], dense within an image
    sharing: int = 1
    negative_zero: int = 0  # the last word of a category that is -0.0

    def arguments(self) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
        steps = [tensor.stride(0) for tensor in self[:3]]
        layout = *steps, self.sharing, *self.categories.shape[1:], self.negative_zero
        categories = self.categories if self.categories.numel() else self.boxes  # never read
        return self.order, self.boxes, categories, unspecialized(layout)


def declines(scores: Tensor, candidates: int) -> str | None:
    if scores.dtype is torch.float64:
        return "it has no float64"
    return (
        f"it takes at most {MAX_CANDIDATES} scores of an image"
        if candidates > MAX_CANDIDATES
        else None
    )


@fused_route(PADDED_NMS, DTYPES + INTEGERS, lambda scores: declines(scores, scores.shape[-1]))
def _fused(
    out: tuple[Tensor, Tensor],
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None,
) -> None:
    indices, counts = out
    if scores.numel() == 0 or max_output == 0:
        indices.fill_(-1)
        counts.zero_()
        return
    if boxes.dim() == 2:
        boxes, scores, indices, counts = boxes[None], scores[None], indices[None], counts[None]
    negative_zero = -(2**31) if idxs is not None and idxs.is_floating_point() else 0
    for some in image_sets(boxes, scores):
        keys = sort_keys(dense_floats(scores[some]), scores.dtype, score_threshold)
        keys, order = keys.sort(descending=True, stable=True)
        words = (
            keys.new_empty(1, 0)
            if idxs is None
            else _as_words(idxs if idxs.dim() == 1 else idxs[some])
        )
        categories = words.expand(len(order), -1, -1)
        source = Source(order, dense_floats(boxes[some]), categories, 1, negative_zero)
        suppress(indices[some], counts[some], source, keys, iou_threshold, score_threshold)


def dense_floats(values: Tensor) -> Tensor:
    return values.to(torch.float32, memory_format=torch.contiguous_format).contiguous()


def _as_words(idxs: Tensor) -> Tensor:
    """Returns each category as one or two float32 words, whose bits the kernels only copy."""
    wide = idxs.contiguous() if idxs.element_size() >= 4 else dense_floats(idxs)
    return wide.as_strided([wide.numel()], [1]).view(torch.float32).view(*idxs.shape, -1)


def image_sets(boxes: Tensor, scores: Tensor) -> Iterator[slice]:
    """Returns slices of as many images as fit in the scratch memory."""
    size = 28 * scores[0].numel() + 4 * boxes[0].numel() + _TABLE_BYTES
    step = max(SCRATCH_BYTES // size, 1)
    return (slice(first, first + step) for first in range(0, len(scores), step))


def sort_keys(values: Tensor, dtype: torch.dtype, threshold: float | None) -> Tensor:
    """Returns keys that sort like `values`, which are scores of `dtype` as dense float32."""
    from ascend_ops.npu.fused.kernels.candidates import fill_keys

    keys, length = torch.empty_like(values), values.numel()
    floor = (0, 0.0) if threshold is None else (1, rounded_threshold(threshold, dtype))
    launch(fill_keys, math.ceil(length / _KEY_TILE), keys, values, length, *floor, TILE=_KEY_TILE)
    return keys


def suppress(
    indices: Tensor,
    counts: Tensor,
    source: Source,
    keys: Tensor,
    iou_threshold: float,
    score_threshold: float | None,
    details: tuple[Tensor | int | None, ...] = (None, None, None, None, 0),
) -> None:
    """Fills the results from the first candidates of `source`, one for each of the sorted `keys`.

    `details` are the five arguments of `kernels.candidates.fill_results` after `indices`.
    """
    from ascend_ops.npu.fused.kernels import padded_nms as kernels
    from ascend_ops.npu.fused.kernels.candidates import ROWS, fill_results, fill_table
    from ascend_ops.npu.fused.kernels.sweep import GROUP, MAX_BLOCK

    (images, length), padded_to = keys.shape, indices.shape[1]
    limit, found = min(padded_to, length), source.arguments()
    area_share, thresholds = comparison(iou_threshold)
    blocks = _blocks(images, length, limit, MAX_BLOCK.value)
    columns, width = min(sum(blocks), length), max(blocks)

    table = keys.new_empty(images, ROWS.value, columns, dtype=torch.int32)
    sizes = keys.new_empty(images, dtype=torch.int32)
    items = images * (math.ceil(columns / _TABLE_TILE) + 1)
    extent = images, columns, length, int(score_threshold is not None)
    launch(fill_table, items, table, sizes, keys, *found, *extent, area_share, TILE=_TABLE_TILE)

    groups = math.ceil(min(width, length) / GROUP.value)
    shares = _shares(images, groups, core_count(keys.device))
    height = shares + groups + GROUP.value  # the sweep reads whole chunks of GROUP rows
    overlaps = keys.new_empty(images, height, width, dtype=torch.int16)
    kept = indices.new_empty(images, limit)
    for start, end in itertools.pairwise(itertools.accumulate(blocks, initial=0)):
        block = overlaps, kept, counts, sizes, images, shares, height, width, start, end, limit
        launch(kernels.mark_images, images * shares, *block, table, columns, thresholds, TILE=_TILE)
        launch(kernels.sweep_images, images, *block)
    # Sifting is wasted once the result is full, so the first stretch has only one tile per core.
    cores, start, rest = core_count(keys.device), columns, math.ceil((length - columns) / _TILE)
    near = min(max(cores // images, _FEWEST_TILES), rest)
    left = keys.new_empty(images, max(near, rest - near, 1), _TILE)
    for tiles in near, rest - near:
        stretch = (
            left,
            kept,
            counts,
            sizes,
            *found,
            images,
            tiles,
            start,
            limit,
            area_share,
            thresholds,
        )
        launch(kernels.sift_images, max(images * tiles, 1), *stretch, TILE=_TILE)
        launch(kernels.finish_images, images, *stretch, TILE=_TILE)
        start += tiles * _TILE

    items, room = images * math.ceil(padded_to / _RESULT_TILE), (images, limit, padded_to)
    launch(fill_results, items, indices, *details, kept, counts, *found, *room, TILE=_RESULT_TILE)


def _blocks(images: int, length: int, limit: int, longest: int) -> list[int]:
    """Returns the lengths of the blocks that all cores mark, as multiples of the tile.

    The last blocks may be empty. The first is only as long as is likely needed to reach the limit.
    All pairs in a block are compared, so the blocks get shorter as more images share the cores.
    """
    most = min(max(4 * limit, longest // 2), longest) / math.sqrt(images)
    count = max(math.ceil(2 * limit / longest), _BLOCKS)
    blocks: list[int] = []
    for wanted in [2 * limit] + [length] * (count - 1):
        tiles = math.ceil(min(wanted, length - sum(blocks)) / _TILE)
        blocks.append(min(tiles, max(int(most // _TILE), 1)) * _TILE)
    return blocks


def _shares(images: int, groups: int, cores: int) -> int:
    """Returns the number of work items per image, which is 1 if every core has an image."""
    return min(groups, cores // math.gcd(images, cores)) if images < cores else 1
