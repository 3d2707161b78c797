"""The greedy part of non-maximum suppression. It knows scores and overlaps, but not shapes.

stays[j] = not any(stays[i] and overlaps[i, j] for i < j)
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import extract_slice, insert_slice, sort

from ascend_ops.npu.fused.kernels.common import kernel, larger, load_strided, load_unpadded, smaller

GROUP = constexpr(16)  # boxes per group, with one bit each in an int16 word
MAX_BLOCK = constexpr(8192)  # boxes in one sweep, whose overlaps take 8 MiB

_CHUNK = constexpr(256)  # boxes that are decided together: GROUP groups
_ROWS = constexpr(32)  # rows of words that are loaded at once
_INFINITY = constexpr(float("inf"))
_HUGE = constexpr(2.0**127)


@triton.jit
def store_sort_keys(
    keys: tensor, scores: tensor, stride: tensor, boxes: tensor, first: tensor, TILE: constexpr
) -> None:
    places = first + tl.arange(0, TILE)
    tl.store(keys + places, sort_keys(scores, stride, boxes, places), places < boxes)


@triton.jit
def sort_keys(scores: tensor, stride: tensor | None, length: tensor, places: tensor) -> tensor:
    """Returns float32 keys that sort like a tile of scores, but contain no NaN or -0.0.

    NaN becomes infinity. To make room, infinity and the scores directly below it each move down by
    one float, as far as the first float that is not a score.
    """
    values = load_scores(scores, stride, length, places)
    unused = tl.cast(_INFINITY, tl.float32)
    if tl.sum(tl.where(values > _HUGE, 1.0, 0.0)) > 0:
        while _occurrences(unused, scores, stride, length, places.shape[0]) > 0:
            unused = _next_below(unused)
    values = tl.where(values > unused, _next_below(values), values)
    return tl.where(values == values, values, _INFINITY)


@triton.jit
def load_scores(scores: tensor, stride: tensor | None, length: tensor, places: tensor) -> tensor:
    """Loads scores, which are dense float32 if `stride` is None. -0.0 becomes 0.0."""
    if stride is None:
        values = tl.load(scores + places, places < length, other=0.0)
    else:
        values = load_strided(scores + places * stride, places < length)
    return values + 0.0


@triton.jit
def _occurrences(
    value: tensor, scores: tensor, stride: tensor | None, length: tensor, TILE: constexpr
) -> tensor:
    found = tl.zeros([TILE], tl.float32)
    for first in range(0, length, TILE):
        values = load_scores(scores, stride, length, first + tl.arange(0, TILE))
        found += tl.where(values == value, 1.0, 0.0)
    return tl.sum(found)


@triton.jit
def _next_below(positive: tensor) -> tensor:
    return (positive.to(tl.int32, bitcast=True) - 1).to(tl.float32, bitcast=True)


@triton.jit
def kept_so_far(count: tensor, start: tensor) -> tensor:
    """Returns the number of boxes kept. Before the first block, `count` is uninitialized."""
    return tl.where(start > 0, tl.load(count).to(tl.int32), 0)


@triton.jit
def bit_value(place: tensor) -> tensor:
    """Returns the value of bit `place` of an int16 as a float, which the vector unit can sum."""
    return _power_of_two(place) - tl.maximum(place - 14, 0).to(tl.float32) * 65536.0


@triton.jit
def _power_of_two(exponent: tensor) -> tensor:
    return ((exponent + 127) * 0x800000).to(tl.float32, bitcast=True)


@triton.jit
def _as_word(unsigned: tensor) -> tensor:
    return (unsigned - tl.floor(unsigned * 2.0**-15) * 65536.0).to(tl.int32).to(tl.int16)


@kernel
def sweep(
    overlaps: tensor,
    kept: tensor,
    count: tensor,
    start: tl.int32,
    size: tl.int32,
    order: tensor,
    shares: tl.int32,
    limit: tl.int32,
    BLOCK: constexpr,
) -> None:
    sweep_block(overlaps, kept, count, (start, size, limit), order, shares, BLOCK)


@triton.jit
def sweep_block(
    overlaps: tensor,
    kept: tensor,
    count: tensor,
    block: tl.tuple,
    order: tensor | None,
    shares: tensor,
    width: tensor,
) -> None:
    """Appends to `kept` the boxes of `order[start : start + size]` that stay, up to `limit`.

    `overlaps` has rows of `width` words, one word for each of these boxes. In the first `shares`
    rows, a word is nonzero if a box kept earlier overlaps that box. Each further row stands for a
    group of the block's own boxes, and its bits say which of them overlap that box. Only the bits
    of earlier boxes are read. If `order` is None, a box's position is its index.
    """
    start, size, limit = block
    lanes, groups = tl.arange(0, _CHUNK), tl.arange(0, GROUP)[:, None]
    earlier = tl.minimum(tl.maximum(lanes[None, :] - groups * GROUP, 0), GROUP)
    earlier_bits = _as_word(_power_of_two(earlier) - 1)
    stayed = tl.zeros([MAX_BLOCK // _CHUNK, GROUP], tl.float32)  # a word for each group
    total, first = kept_so_far(count, start), 0
    while (first < size) & (total < limit):
        columns = overlaps + first + lanes[None, :]
        removed = _removed_earlier(columns, stayed, shares, first // GROUP, start, width)
        in_block = larger(smaller((size - first - lanes).to(tl.float32), 1.0), 0.0)
        rows = columns + (shares + first // GROUP + groups) * width
        stays, words = _settle(is_zero(removed) * in_block, tl.load(rows) & earlier_bits)
        stayed = insert_slice(stayed, words[None, :], [first // _CHUNK, 0], [1, GROUP], [1, 1])

        added = tl.minimum(tl.sum(stays).to(tl.int32), limit - total)
        if order is None:
            indices = start + first + lanes
        else:
            indices = tl.load(order + start + first + lanes, first + lanes < size, other=0)
        tl.store(kept + total + lanes, compacted(indices, stays).to(tl.int64), lanes < added)
        total += added
        first += _CHUNK

    tl.store(count, total.to(tl.int64))


@triton.jit
def _removed_earlier(
    columns: tensor, stayed: tensor, shares: tensor, groups: tensor, start: tensor, width: tensor
) -> tensor:
    """Returns nonzero for a chunk's boxes that an earlier block or the first `groups` remove."""
    rows = tl.arange(0, _ROWS)[:, None]
    found = tl.zeros([_ROWS, _CHUNK], tl.int16)
    for first in range(0, tl.where(start > 0, shares, 0), _ROWS):
        found |= tl.load(columns + (first + rows) * width, rows < shares - first, other=0)
    for first in range(0, groups, _ROWS):
        words = load_unpadded(columns + (shares + first + rows) * width, rows < groups - first)
        chosen = extract_slice(stayed, [first // GROUP, 0], [_ROWS // GROUP, GROUP], [1, 1])
        found |= _of_boxes(words, chosen.reshape(_ROWS))
    return _or_of_rows(found)


@triton.jit
def _settle(free: tensor, words: tensor) -> tl.tuple:
    """Returns which boxes of a chunk stay, as floats and as words.

    `free` is 1 for each box that is not yet removed. Each round decides at least one more box, and
    the greedy result is the only fixed point.
    """
    stays, changes, own = free, 1.0, tl.zeros([GROUP], tl.float32)
    while changes > 0:
        own = tl.sum(stays.reshape(GROUP, GROUP) * bit_value(tl.arange(0, GROUP))[None, :], 1)
        previous, stays = stays, free * is_zero(_or_of_rows(_of_boxes(words, own)))
        changes = tl.sum(tl.abs(stays - previous))
    return stays, own


@triton.jit
def _of_boxes(words: tensor, chosen: tensor) -> tensor:
    """Masks each row of `words` with that row's word in `chosen`, which holds floats."""
    return words & chosen.to(tl.int32).to(tl.int16)[:, None]


@triton.jit
def _or_of_rows(words: tensor) -> tensor:
    ROWS: constexpr = words.shape[0] // 2
    if ROWS == 0:
        return words.reshape(_CHUNK)
    else:
        upper = extract_slice(words, [0, 0], [ROWS, _CHUNK], [1, 1])
        return _or_of_rows(upper | extract_slice(words, [ROWS, 0], [ROWS, _CHUNK], [1, 1]))


@triton.jit
def is_zero(words: tensor) -> tensor:
    return 1 - smaller(tl.abs(words.to(tl.float32)), 1.0)


@triton.jit
def compacted(indices: tensor, stays: tensor) -> tensor:
    """Moves the indices that stay to the front. They are under 2^24, so exact as floats."""
    COUNT: constexpr = stays.shape[0]
    places = sort(tl.arange(0, COUNT).to(tl.float32) - stays * COUNT, 0)
    places = smaller(places + COUNT, COUNT - 1.0).to(tl.int32)
    return tl.gather(indices.to(tl.float32), places, 0)
