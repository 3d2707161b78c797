"""The greedy part of non-maximum suppression. It knows scores and overlaps, but not shapes."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import extract_slice

from ascend_ops.npu.fused.kernels.common import kernel, load_strided

GROUP = constexpr(16)  # boxes, with a bit each in an int16 word

_INFINITY = constexpr(float("inf"))
_HUGE = constexpr(2.0**127)


@triton.jit
def store_sort_keys(
    keys: tensor, scores: tensor, stride: tensor, boxes: tensor, first: tensor, TILE: constexpr
) -> None:
    """For a tile of scores: float32 keys in the same order, without NaN or -0.0.

    NaN becomes infinity. To make room, infinity and the scores directly below it each step down to
    the next float, as far as the first float that is no score.
    """
    places = first + tl.arange(0, TILE)
    values = load_strided(scores + places * stride, places < boxes)
    unused = tl.cast(_INFINITY, tl.float32)
    if tl.sum(tl.where(values > _HUGE, 1.0, 0.0)) > 0:
        while _occurrences(unused, scores, stride, boxes, TILE) > 0:
            unused = _next_below(unused)
    values = tl.where(values > unused, _next_below(values), values)
    tl.store(keys + places, tl.where(values == values, values, _INFINITY), places < boxes)


@triton.jit
def _occurrences(
    value: tensor, scores: tensor, stride: tensor, boxes: tensor, TILE: constexpr
) -> tensor:
    found = tl.zeros([TILE], tl.float32)
    for first in range(0, boxes, TILE):
        places = first + tl.arange(0, TILE)
        found += tl.where(load_strided(scores + places * stride, places < boxes) == value, 1.0, 0.0)
    return tl.sum(found)


@triton.jit
def _next_below(positive: tensor) -> tensor:
    return (positive.to(tl.int32, bitcast=True) - 1).to(tl.float32, bitcast=True)


@triton.jit
def kept_so_far(count: tensor, start: tensor) -> tensor:
    """Before the first block, `count` holds nothing."""
    return tl.where(start > 0, tl.load(count).to(tl.int32), 0)


@triton.jit
def bit_value(place: tensor) -> tensor:
    """What bit `place` of an int16 is worth, as a float: adding those up is vector work."""
    power = ((place + 127) * 0x800000).to(tl.float32, bitcast=True)
    return tl.where(power == 32768.0, -32768.0, power)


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
    padded_to: tl.int32,
    BLOCK: constexpr,
) -> None:
    """Appends to `kept` those of `order[start : start + size]` that stay, until it holds `limit`.

    `overlaps` has rows of BLOCK words, one for each of these boxes. In the first `shares` rows, a
    word is not 0 if a box kept earlier overlaps that box. Each further row stands for a group of
    the block's own boxes, and says by its bits which of them do. It is read from the diagonal on.
    """
    columns, lanes = tl.arange(0, BLOCK), tl.arange(0, GROUP)
    total = kept_so_far(count, start)
    removed = tl.zeros([BLOCK], tl.int16)
    for share in range(tl.where(total < limit, shares, 0)):
        removed |= tl.load(overlaps + share * BLOCK + columns, columns < size)

    first = 0
    while (first < size) & (total < limit):
        row = overlaps + (shares + first // GROUP) * BLOCK
        is_free = extract_slice(removed, [first], [GROUP], [1]).to(tl.float32) == 0
        is_free &= lanes.to(tl.float32) < (size - first).to(tl.float32)
        stays = _settle(tl.where(is_free, 1.0, 0.0), tl.load(row + first + lanes))
        removed |= tl.load(row + columns, (columns >= first) & (columns < size)) & _as_word(stays)

        added = tl.minimum(tl.sum(stays).to(tl.int32), limit - total)
        indices = tl.load(order + start + first + lanes, first + lanes < size, other=0)
        tl.store(kept + total + lanes, _compacted(indices, stays), lanes < added)
        total += added
        first += GROUP

    tl.store(count, total.to(tl.int64))
    padding = tl.arange(0, 1024)
    for place in range(total.to(tl.int64), padded_to, 1024):
        tl.store(kept + place + padding, -1, place + padding < padded_to)


@triton.jit
def _settle(free: tensor, words: tensor) -> tensor:
    """1 for each box of a group that stays, given 1 for each that no earlier group removes.

    Each round settles at least the next box, and the greedy answer is the only fixed point.
    """
    earlier_bits = tl.abs(bit_value(tl.arange(0, GROUP))) - 1
    words &= earlier_bits.to(tl.int16)
    stays, word, previous = free, _as_word(free), tl.cast(0, tl.int16)
    while word != previous:
        stays = tl.where((words & word).to(tl.float32) == 0, free, 0.0)
        word, previous = _as_word(stays), word
    return stays


@triton.jit
def _as_word(flags: tensor) -> tensor:
    return tl.sum(flags * bit_value(tl.arange(0, GROUP))).to(tl.int32).to(tl.int16)


@triton.jit
def _compacted(indices: tensor, stays: tensor) -> tensor:
    """The indices that stay, moved to the front. They are under 2^24, so floats hold them."""
    lanes = tl.arange(0, GROUP).to(tl.float32)
    places = tl.sum(tl.where(lanes[None, :] < lanes[:, None], stays[None, :], 0.0), 1)
    values = indices.to(tl.float32) * stays
    return tl.sum(tl.where(places[None, :] == lanes[:, None], values[None, :], 0.0), 1).to(tl.int64)
