"""The work of scatter_rows and bev_pool on single numbers: their indices, and sums by key."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import get_element

from ascend_ops.npu.fused.kernels.common import (
    integers_of,
    kept_for_scalars,
    kernel,
    load_unpadded,
    once_if,
)
from ascend_ops.npu.fused.kernels.key_runs import (
    clamped,
    gathered,
    is_below,
    keys_of,
    only,
    sortable,
    within,
)


@triton.jit
def _checked(
    index: tensor, words: tensor, limit: tensor, first: tensor, used: tensor, TILE: constexpr
) -> tl.tuple:
    """Returns the indices clamped to [0, limit), and bits that are 0 where they were in it."""
    each, places = tl.arange(0, 2 * TILE), tl.minimum(tl.arange(0, TILE), used - 1) * words
    tile = load_unpadded(index + first * words + each, each < used * words)
    low = gathered(tile, places)
    inside = clamped(low, 0, limit - 1)
    return inside, (inside - low) | (gathered(tile, places + (words - 1)) * (words - 1))


@kernel
def check_indices(
    listed: tensor,
    groups: tensor,
    second: tensor,
    third: tensor,
    indices: tl.int32,
    count: tl.int32,
    sizes: tl.tuple,
    limits: tl.tuple,
    TILE: constexpr,
) -> None:
    """Fills `listed` [indices, count]: the bits of sortable keys, then the other indices, clamped.

    Each index is read as int32, and `sizes` has its words per element. The key is the group, or the
    groups' limit if any index is out of range.
    """
    lanes, words, limit = tl.arange(0, TILE), integers_of(sizes), integers_of(limits)
    others = second, third
    for first in range(tl.program_id(0) * TILE, count, tl.num_programs(0) * TILE):
        used, out = tl.minimum(count - first, TILE), listed + first + lanes
        keys, astray = _checked(groups, words[0], limit[0], first, used, TILE)
        for i in tl.static_range(1, 3):
            for _ in range(once_if(indices > i)):
                inside, bits = _checked(others[i - 1], words[i], limit[i], first, used, TILE)
                tl.store(out + i * count, inside, lanes < used)
                astray |= bits
        keys = sortable((keys - limit[0]) * within(astray, 1) + limit[0])
        tl.store(out, keys.to(tl.int32, bitcast=True), lanes < used)


@kernel
def fold_runs(
    places: tensor,
    sums: tensor,
    keys: tensor,
    terms: tensor,
    count: tl.int32,
    bound: tl.int32,
    TILE: constexpr,
) -> None:
    """Adds up the runs of the sorted `keys`, by halves within a tile.

    `sums` gets what a program has of a run at the first of those terms, and 0 elsewhere. `places`
    gets the keys, clamped below `bound`.
    """
    lanes, tiles = tl.arange(0, TILE), tl.cdiv(count, TILE)
    span = tl.cdiv(tiles, tl.num_programs(0))
    low, high = tl.program_id(0) * span, tl.minimum((tl.program_id(0) + 1) * span, tiles)
    carried = 0.0  # of the run that goes on in the next tile, which is therefore taken first
    for done in range(high - low):
        first = (high - 1 - done) * TILE
        used = tl.minimum(count - first, TILE)
        own = keys_of(tl.load(keys + first + lanes, lanes < used, other=3e38))
        is_listed = is_below(own, bound)
        total = only(load_unpadded(terms + first + lanes, lanes < used), -is_listed)
        step, goes_on = 1, 1.0
        while goes_on > 0:
            ahead = tl.minimum(lanes + step, TILE - 1)
            same = (
                is_listed * is_below(lanes, TILE - step) * is_below(gathered(own, ahead), own + 1)
            )
            total += only(tl.gather(total, ahead, 0), -same)
            step, goes_on = 2 * step, tl.max(same.to(tl.float32))
        last = keys_of(tl.load(keys + first + used - 1))
        total += only(tl.zeros([TILE], tl.float32) + carried, -is_below(last - 1, own))
        hands_on = (first > low * TILE) & (
            tl.load(keys + tl.maximum(first - 1, 0)) == tl.load(keys + first)
        )
        carried = tl.where(hands_on, get_element(kept_for_scalars(total), (0,)), 0.0)
        begins = is_below(gathered(own, tl.maximum(lanes - 1, 0)), own)
        begins |= is_below(lanes, 1 - hands_on.to(tl.int32))
        tl.store(sums + first + lanes, only(total, -begins), lanes < used)
        tl.store(places + first + lanes, tl.minimum(own, bound - 1), lanes < used)
