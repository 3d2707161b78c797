"""Greedy suppression for a batch, over the candidates of `candidates`.

`kept` has a row of `limit` for each image, and holds places in that image's order. `mark_images`
and `sweep_images` decide a block of the table on all cores. `finish_images` decides whatever comes
after the table, so that no launch depends on the number of candidates.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.candidates import ROWS, fetch_boxes, source_of, with_element
from ascend_ops.npu.fused.kernels.common import kernel, larger
from ascend_ops.npu.fused.kernels.marks import mark_share
from ascend_ops.npu.fused.kernels.nms import FIELDS, overlap_words
from ascend_ops.npu.fused.kernels.sweep import GROUP, sweep_block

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
def finish_images(
    kept: tensor,
    counts: tensor,
    sizes: tensor,
    order: tensor,
    all_boxes: tensor,
    categories: tensor,
    layout: tl.tuple,
    images: tl.int32,
    start: tl.int32,
    limit: tl.int32,
    area_share: tl.float32,
    thresholds: tl.tuple,
    TILE: constexpr,
) -> None:
    """A core takes an image's candidates from `start` on, a tile at a time."""
    lanes = tl.arange(0, TILE)
    for image in range(tl.program_id(0), images, tl.num_programs(0)):
        source, own = source_of(image, (order, all_boxes, categories), layout), kept + image * limit
        first, size = start, tl.load(sizes + image)
        total = tl.load(counts + image).to(tl.int32)
        while (first < size) & (total < limit):
            # Candidate 0 fills the tile, since undefined boxes would need the exact test.
            candidates = tl.load(source[0] + first + lanes, first + lanes < size, other=0)
            boxes = fetch_boxes(source, candidates, TILE, area_share)
            removed = larger((first + lanes - size + 1).to(tl.float32), 0.0)
            removed += _removed_by_kept(boxes, source, own, total, area_share, thresholds)
            stays, added = _decide(boxes, removed, first, limit - total, thresholds)
            tl.store(own + total + lanes, stays.to(tl.int64), lanes < added)
            tl.debug_barrier()  # the next tile reads them
            total += added
            first += TILE
        tl.store(counts + image, total.to(tl.int64))


@triton.jit
def _removed_by_kept(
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
    boxes: tl.tuple, removed: tensor, first: tensor, room: tensor, thresholds: tl.tuple
) -> tl.tuple:
    """The places of at most `room` boxes of a tile that stay, and their count."""
    TILE: constexpr = removed.shape[0]
    countdown = (TILE - tl.arange(0, TILE)).to(tl.float32)
    waiting = countdown - removed * TILE  # positive for those that are still undecided
    stays, added = tl.zeros([TILE], tl.int32), 0
    best = tl.max(waiting, propagate_nan=True)
    while (best > 0) & (added < room):
        lane = TILE - best.to(tl.int32)
        stays = with_element(stays, added, first + lane)
        added += 1
        overlapped = overlap_words(boxes, (None, lane, 1, boxes), (0, 0), thresholds)
        waiting -= (overlapped + larger(countdown + (1 - best), 0.0)) * TILE
        best = tl.max(waiting, propagate_nan=True)
    return stays, added
