"""Fills a sparse convolution's column matrix, with a transfer only for a tap that has a site."""

import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import get_element, insert_slice, parallel

from ascend_ops.npu.fused.kernels.common import (
    kept_for_scalars,
    kernel,
    load_unpadded,
    tile_at,
)
from ascend_ops.npu.fused.kernels.key_runs import gathered, is_below, next_marked
from ascend_ops.npu.fused.sparse_conv3d import LANE_BITS

_LANE_BITS = constexpr(LANE_BITS)


@kernel
def gather_rows(
    columns: tensor,
    features: tensor,
    table: tensor,
    entries: tl.int32,
    rows: tl.int32,
    words: tl.int32,
    ENTRIES: constexpr,
    WORDS: constexpr,
) -> None:
    """Sets `columns[entry]` to `features[table[entry]]`, or to zeros for an absent site.

    A row has `words` 4-byte words. Each transfer reads WORDS words, so `features` must be padded
    for the last row's transfer.
    """
    tl.static_assert(ENTRIES <= 2**_LANE_BITS)
    lanes, slabs = tl.arange(0, ENTRIES), tl.cdiv(words, WORDS)
    for item in range(tl.program_id(0), tl.cdiv(entries, ENTRIES) * slabs, tl.num_programs(0)):
        first, word = item // slabs * ENTRIES, item % slabs * WORDS
        used = tl.minimum(entries - first, ENTRIES)
        named = load_unpadded(table + first + lanes, lanes < used)
        named = tl.minimum(tl.maximum(named, -1), rows)
        is_named = (is_below(named, rows) + (named >> 31)) * is_below(lanes, used)
        nexts = next_marked(is_named, ENTRIES)
        # The scalar unit is slow to read, so a link holds both its row and the next lane with one.
        links = gathered(nexts, tl.minimum(lanes + 1, ENTRIES - 1)) | (named << _LANE_BITS)
        links, lane = kept_for_scalars(links), get_element(kept_for_scalars(nexts), (0,))
        tile = tl.zeros([ENTRIES, WORDS], tl.float32)
        # Most taps are absent. Following the list avoids a scalar test for each of them.
        for _ in parallel(tl.sum(is_named.to(tl.float32)).to(tl.int32)):
            link = get_element(links, (lane,))
            place = (link.to(tl.uint32) >> _LANE_BITS).to(tl.int64) * words
            row = tl.load(features + word + place + tl.arange(0, WORDS))
            tile = insert_slice(tile, row[None, :], (lane, 0), (1, WORDS), (1, 1))
            # Advance at the end: the compiler fails on a slice whose offset the same iteration has
            # read.
            lane = link & (2**_LANE_BITS - 1)
        start = columns + first * words + word
        if words == WORDS:
            flat = tl.arange(0, ENTRIES * WORDS)
            tl.store(start + flat, tile.reshape(ENTRIES * WORDS), flat < used * WORDS)
        else:
            pointers, inside = tile_at(start, words, (used, words - word), (ENTRIES, WORDS))
            tl.store(pointers, tile, inside)
