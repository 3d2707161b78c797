"""Greedy suppression for a batch, over the candidates that `kernels.candidates` describes.

`kept` has a row of `limit` entries for each image, which are positions in that image's order.
`mark_images` and `sweep_images` decide a block of the table. `sift_images` and `finish_images`
decide a stretch of any length after the table, so that the number of launches does not depend on
the number of candidates.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import get_element

from ascend_ops.npu.fused.kernels.candidates import ROWS, fetch_boxes, source_of, with_element
from ascend_ops.npu.fused.kernels.common import kernel, larger, smaller
from ascend_ops.npu.fused.kernels.marks import mark_share
from ascend_ops.npu.fused.kernels.nms import FIELDS, overlap_words
from ascend_ops.npu.fused.kernels.sweep import GROUP, compacted, is_zero, sweep_block

_KEPT_TILE = constexpr(64)  # kept boxes that are fetched at once


@kernel
def mark_images(
    overlaps: tensor,
    kept: tensor,
    counts: tensor,
    sizes: tensor,
    images: tl.int32,
    shares: tl.int32,
    height: tl.int32,
    width: tl.int32,
    start: tl.int32,
    end: tl.int32,
    limit: tl.int32,
    table: tensor,
    columns: tl.int32,
    thresholds: tl.tuple,
    TILE: constexpr,
) -> None:
    """Each image has `height` rows of `overlaps`, and `shares` items of work."""
    for item in range(tl.program_id(0), images * shares, tl.num_programs(0)):
        image = item // shares
        own = table + image * ROWS * columns
        mark_share(
            overlaps + image * height * width,
            kept + image * limit,
            counts + image,
            (start, tl.minimum(tl.load(sizes + image), end) - start, limit),
            (own, own, (columns, 0)),
            thresholds,
            (item % shares, shares, width),
            overlap_words,
            FIELDS,
            TILE,
        )


@kernel
def sweep_images(
    overlaps: tensor,
    kept: tensor,
    counts: tensor,
    sizes: tensor,
    images: tl.int32,
    shares: tl.int32,
    height: tl.int32,
    width: tl.int32,
    start: tl.int32,
    end: tl.int32,
    limit: tl.int32,
) -> None:
    for image in range(tl.program_id(0), images, tl.num_programs(0)):
        block = start, tl.minimum(tl.load(sizes + image), end) - start, limit
        own = overlaps + image * height * width
        sweep_block(own, kept + image * limit, counts + image, block, None, shares, width)


@kernel
def sift_images(
    left: tensor,
    kept: tensor,
    counts: tensor,
    sizes: tensor,
    order: tensor,
    all_boxes: tensor,
    categories: tensor,
    layout: tl.tuple,
    images: tl.int32,
    tiles: tl.int32,
    start: tl.int32,
    limit: tl.int32,
    area_share: tl.float32,
    thresholds: tl.tuple,
    TILE: constexpr,
) -> None:
    """Compares each image's `tiles` tiles from `start` on with the boxes kept so far.

    A tile's row of `left` gets the positions of its candidates that no kept box overlaps, padded
    with -1.
    """
    lanes = tl.arange(0, TILE)
    for image in range(images):
        source = source_of(image, (order, all_boxes, categories), layout)
        size, total = tl.load(sizes + image), tl.load(counts + image).to(tl.int32)
        own = (tl.program_id(0) + image) % tl.num_programs(0)  # spreads short images over cores
        for tile in range(
            own, _tiles_in_use(tiles, size - start, limit - total, TILE), tl.num_programs(0)
        ):
            places = start + tile * TILE + lanes
            # Pad with candidate 0, because undefined boxes would need the exact test.
            candidates = tl.load(source[0] + places, places < size, other=0)
            boxes = fetch_boxes(source, candidates, TILE, area_share)
            removed = larger((places - size + 1).to(tl.float32), 0.0)
            removed += _removed_by(
                boxes, source, kept + image * limit, total, area_share, thresholds
            )
            stays = is_zero(removed)
            found = compacted(places + 1, stays)
            found *= is_zero(larger(lanes.to(tl.float32) + 1 - tl.sum(stays), 0.0))
            tl.store(left + (image * tiles + tile) * TILE + lanes, found - 1)


@triton.jit
def _tiles_in_use(tiles: tensor, candidates: tensor, room: tensor, TILE: constexpr) -> tensor:
    return tl.where(room > 0, tl.minimum(tiles, tl.cdiv(candidates, TILE)), 0)


@kernel
def finish_images(
    left: tensor,
    kept: tensor,
    counts: tensor,
    sizes: tensor,
    order: tensor,
    all_boxes: tensor,
    categories: tensor,
    layout: tl.tuple,
    images: tl.int32,
    tiles: tl.int32,
    start: tl.int32,
    limit: tl.int32,
    area_share: tl.float32,
    thresholds: tl.tuple,
    TILE: constexpr,
) -> None:
    """Decides the candidates that `sift_images` left, with one core per image, tile by tile."""
    lanes = tl.arange(0, TILE)
    for image in range(tl.program_id(0), images, tl.num_programs(0)):
        source = source_of(image, (order, all_boxes, categories), layout)
        before = tl.load(counts + image).to(tl.int32)  # already compared in the sifting
        new, room = kept + image * limit + before, limit - before
        queue = left + image * tiles * TILE
        size = _pack(queue, _tiles_in_use(tiles, tl.load(sizes + image) - start, room, TILE), TILE)
        first, total = 0, 0
        while (first < size) & (total < room):
            places = tl.load(queue + first + lanes, first + lanes < size, other=0.0).to(tl.int32)
            boxes = fetch_boxes(source, tl.load(source[0] + places), TILE, area_share)
            removed = larger((first + lanes - size + 1).to(tl.float32), 0.0)
            removed += _removed_by(boxes, source, new, total, area_share, thresholds)
            stays, added = _decide(boxes, removed, places, room - total, thresholds)
            tl.store(new + total + lanes, stays.to(tl.int64), lanes < added)
            tl.debug_barrier()  # the next tile reads the boxes just kept
            total += added
            first += TILE
        tl.store(counts + image, (before + total).to(tl.int64))


@triton.jit
def _pack(rows: tensor, count: tensor, TILE: constexpr) -> tensor:
    """Moves the valid positions of `count` rows to the front, and returns their number."""
    lanes, size = tl.arange(0, TILE), 0
    for row in range(count):
        places = tl.load(rows + row * TILE + lanes)
        found = tl.sum(smaller(places + 1, 1.0)).to(tl.int32)
        tl.store(rows + size + lanes, places, lanes < found)
        size += found
    tl.debug_barrier()
    return size


@triton.jit
def _removed_by(
    boxes: tl.tuple,
    source: tl.tuple,
    kept: tensor,
    total: tensor,
    area_share: tensor,
    thresholds: tl.tuple,
) -> tensor:
    removed, lanes = tl.zeros_like(boxes[0]), tl.arange(0, _KEPT_TILE)
    for first in range(0, total, _KEPT_TILE):
        count = tl.minimum(total - first, _KEPT_TILE)
        places = tl.load(kept + first + lanes, lanes < count, other=0).to(tl.int32)
        others = fetch_boxes(source, tl.load(source[0] + places), count, area_share)
        for place in range(0, count, GROUP):
            group = None, place, count - place, others
            removed += tl.abs(overlap_words(boxes, group, (0, 0), thresholds))
    return removed


@triton.jit
def _decide(
    boxes: tl.tuple, removed: tensor, places: tensor, room: tensor, thresholds: tl.tuple
) -> tl.tuple:
    """Returns the positions of at most `room` boxes of a tile that stay, and their number."""
    TILE: constexpr = removed.shape[0]
    countdown = (TILE - tl.arange(0, TILE)).to(tl.float32)
    waiting = countdown - removed * TILE  # positive for the boxes that are still undecided
    stays, added = tl.zeros([TILE], tl.int32), 0
    best = tl.max(waiting, propagate_nan=True)
    while (best > 0) & (added < room):
        lane = TILE - best.to(tl.int32)
        stays = with_element(stays, added, get_element(places, (lane,)))
        added += 1
        overlapped = overlap_words(boxes, (None, lane, 1, boxes), (0, 0), thresholds)
        waiting -= (overlapped + larger(countdown + (1 - best), 0.0)) * TILE
        best = tl.max(waiting, propagate_nan=True)
    return stays, added
