"""The forwards of scatter_rows and bev_pool, on contiguous float32 tables.

    out[key] = sum of weight * table[row], or max of table[row], over the key's run

Keys are sorted, and are cut into equal spans, so one long run occupies all cores. A program stores
the runs that begin in a span. What the span has of an earlier run is its head, which `join_heads`
then brings to that run's result.

An argmax is the highest rank among the rows that have the maximum. A row's rank is the float whose
bits are the keys' bias + the count of rows - the row.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import extract_slice, get_element, insert_slice

from ascend_ops.npu.fused.kernels.common import (
    dense_copy,
    kept_for_scalars,
    kernel,
    larger,
    load_unpadded,
    once_if,
    smaller,
    uninitialized,
)
from ascend_ops.npu.fused.kernels.fetching import fetch_pairs, span_of
from ascend_ops.npu.fused.kernels.key_runs import (
    gathered,
    is_below,
    keys_of,
    next_marked,
    only,
    sortable,
)
from ascend_ops.npu.fused.scatter_rows import WINDOW

_LARGEST, _LARGEST_ULP = constexpr(3.4028234663852886e38), constexpr(2.0**104)
_ABREAST = constexpr(8)  # rows of a run that one operation takes
_BATCH = constexpr(16)  # pairs of rows whose transfers fit the queue, so that issuing never waits
_WINDOW = constexpr(WINDOW)
_MINUS_INFINITY = constexpr(-(2**23))  # its bits


@kernel
def reduce_runs(
    out: tensor,
    ranks: tensor,
    heads: tensor,
    table: tensor,
    keys: tensor,
    pairs: tensor,
    extra: tensor,
    spans: tl.int32,
    count: tl.int32,
    bound: tl.int32,
    channels: tl.int32,
    IS_MAX: constexpr,
    HAS_EXTRA: constexpr,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """`pairs` has the keys' rows, two in each int64. For a sum, `extra` is the weights.

    For a maximum, it is the rows again, as int32. `ranks` is then filled too, and the heads' ranks
    follow their values in `heads`.

    A tile fills a batch at a time. The runs that are complete are reduced while the next arrives.
    """
    HAS_WEIGHTS: constexpr = HAS_EXTRA and not IS_MAX
    HAS_RANKS: constexpr = HAS_EXTRA and IS_MAX
    ROOM: constexpr = ROWS + _ABREAST  # a run's first operation may reach past the tile's rows
    lane, pair = tl.arange(0, _WINDOW), tl.arange(0, _WINDOW // 2)
    listed = _listed(keys, count, bound)
    zero = tl.minimum(count, 0).to(tl.float32)  # adding it turns -0 into 0
    steps = (tl.arange(0, 2 * _ABREAST * CHANNELS) - _ABREAST * CHANNELS) >> 31
    masks = kept_for_scalars(steps)
    fills = kept_for_scalars((~steps & _MINUS_INFINITY).to(tl.float32, bitcast=True))
    for item in range(tl.program_id(0), spans * tl.cdiv(channels, CHANNELS), tl.num_programs(0)):
        span, low = item % spans, item // spans * CHANNELS
        first, end = span_of(span, spans, listed)
        head_key = tl.where(first > 0, _key_at(keys, tl.maximum(first - 1, 0)), -1)
        head, width = heads + span.to(tl.int64) * channels, tl.minimum(channels - low, CHANNELS)
        layout = head_key, channels, low, width
        total, lost = tl.zeros([CHANNELS], tl.float32), tl.zeros([CHANNELS], tl.float32)
        rank = tl.zeros([CHANNELS], tl.float32)
        last_key, lost_key, ranked_key = -1, -1, -1
        for start in range(first, end, _WINDOW):
            used = tl.minimum(end - start, _WINDOW)
            own_keys = keys_of(load_unpadded(keys + start + lane, lane < used))
            own_pairs = load_unpadded(pairs + (start >> 1) + pair, pair < (used + 1) >> 1)
            if HAS_EXTRA:
                own = load_unpadded(extra + start + lane, lane < used)
            if HAS_WEIGHTS:
                even_weights = kept_for_scalars(tl.gather(own, 2 * pair, 0))
                odd_weights = kept_for_scalars(tl.gather(own, 2 * pair + 1, 0))
            if HAS_RANKS:
                own_ranks = kept_for_scalars(sortable(count - own))
            following = gathered(own_keys, tl.minimum(lane + 1, used - 1))
            lasts = kept_for_scalars(next_marked(is_below(own_keys, following), ROWS))
            own_keys = kept_for_scalars(own_keys)
            for base in range(0, used, ROWS):
                size, at = tl.minimum(used - base, ROWS), 0
                stop, in_pairs = _stop(lasts, base, at, size), (size + 1) >> 1
                paired = uninitialized([ROOM // 2, 2 * CHANNELS], tl.float32)
                if HAS_WEIGHTS:
                    of_evens = extract_slice(even_weights, (base >> 1,), (ROWS // 2,), (1,))
                    of_odds = extract_slice(odd_weights, (base >> 1,), (ROWS // 2,), (1,))
                if HAS_RANKS:
                    maxima, earlier = uninitialized([ROOM, CHANNELS], tl.float32), total + zero
                for done in range(0, in_pairs, _BATCH):
                    batch = (base >> 1) + done, tl.minimum(in_pairs - done, _BATCH)
                    evens, odds = fetch_pairs(
                        table + low, own_pairs, *batch, channels, width, _BATCH, CHANNELS
                    )
                    # In this order, each product goes straight into the tile.
                    if HAS_WEIGHTS:
                        evens *= _column(of_evens, done, _BATCH)
                    paired = insert_slice(paired, evens, (done, 0), evens.shape, (1, 1))
                    if HAS_WEIGHTS:
                        odds *= _column(of_odds, done, _BATCH)
                    paired = insert_slice(paired, odds, (done, CHANNELS), odds.shape, (1, 1))
                    while (at < size) & (stop <= 2 * (done + _BATCH)):
                        key = get_element(own_keys, (base + at,))
                        tile = paired.reshape(ROOM, CHANNELS)
                        part = _reduce_run(tile, masks, fills, at, stop, IS_MAX)
                        for turn in range(once_if(key == last_key)):
                            part, lost = joined(
                                in_turn(total, turn), lost, key == lost_key, part, IS_MAX
                            )
                            lost_key = key
                        total, last_key = part + zero, key
                        _put(total, key, out, head, *layout)
                        if HAS_RANKS:
                            for row in range(at, stop, _ABREAST):
                                copies = total[None, :].broadcast_to(_ABREAST, CHANNELS)
                                maxima = insert_slice(
                                    maxima, copies, (row, 0), copies.shape, (1, 1)
                                )
                        at, stop = stop, _stop(lasts, base, stop, size)
                if HAS_RANKS:
                    tile, at = paired.reshape(ROOM, CHANNELS), 0
                    found = _where_maximal(tile, maxima, _column(own_ranks, base, ROOM))
                    rank = _where_maximal(earlier, _rows_at(maxima, 0, 1), rank)
                    while at < size:
                        key = get_element(own_keys, (base + at,))
                        stop = _stop(lasts, base, at, size)
                        part, at = _reduce_run(found, masks, None, at, stop, True), stop
                        for turn in range(once_if(key == ranked_key)):
                            part = larger(in_turn(rank, turn), part)
                        rank, ranked_key = part + zero, key
                        _put(rank, key, ranks, head + spans.to(tl.int64) * channels, *layout)


@kernel
def join_heads(
    out: tensor,
    ranks: tensor,
    heads: tensor,
    keys: tensor,
    spans: tl.int32,
    count: tl.int32,
    bound: tl.int32,
    channels: tl.int32,
    is_max: tl.int32,
    has_ranks: tl.int32,
    CHANNELS: constexpr,
) -> None:
    """Completes each run that leaves the span in which it begins."""
    listed, channel = _listed(keys, count, bound), tl.arange(0, CHANNELS)
    for span in range(tl.program_id(0), spans, tl.num_programs(0)):
        first, end = span_of(span, spans, listed)
        key, last = _key_at(keys, tl.maximum(end - 1, 0)), span
        begins_here = (first == 0) | (_key_at(keys, tl.maximum(first - 1, 0)) != key)
        while begins_here & (end < listed) & (_key_at(keys, tl.minimum(end, count - 1)) == key):
            last += 1
            end = span_of(last, spans, listed)[1]
        for low in range(0, tl.where(last > span, channels, 0), CHANNELS):
            inside, target = channel < channels - low, key.to(tl.int64) * channels + low + channel
            own = load_unpadded(out + target, inside)
            total, best, lost = dense_copy(own), dense_copy(own), tl.zeros([CHANNELS], tl.float32)
            for later in range(span + 1, last + 1):
                part = _head(heads + low, later, channels, inside)
                total, lost = joined(total, lost, last > 0, part, False)
                best = larger(best, part)
            for _ in range(has_ranks):
                rank = _where_maximal(own, best, load_unpadded(ranks + target, inside))
                for later in range(span + 1, last + 1):
                    part = _head(heads + low, later, channels, inside)
                    its_rank = _head(heads + low, spans + later, channels, inside)
                    rank = larger(rank, _where_maximal(part, best, its_rank))
                tl.store(ranks + target, dense_copy(rank), inside)
            tl.store(out + target, dense_copy(best if is_max != 0 else total), inside)


@triton.jit
def _head(heads: tensor, row: tensor, channels: tensor, inside: tensor) -> tensor:
    start = heads + tl.cast(row, tl.int64) * channels
    return load_unpadded(start + tl.arange(0, inside.shape[0]), inside)


@triton.jit
def _key_at(keys: tensor, at: tensor) -> tensor:
    return keys_of(tl.load(keys + at))


@triton.jit
def _listed(keys: tensor, count: tensor, bound: tensor) -> tensor:
    """How many keys come before the skipped ones."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        is_listed = _key_at(keys, middle) < bound
        low, high = tl.where(is_listed, middle + 1, low), tl.where(is_listed, high, middle)
    return low


@triton.jit
def _stop(lasts: tensor, base: tensor, at: tensor, size: tensor) -> tensor:
    """The end of the run that goes on at row `at` of the tile that begins at `base`."""
    return tl.minimum(get_element(lasts, (base + at,)) + 1 - base, size)


@triton.jit
def _column(values: tensor, first: tensor, ROWS: constexpr) -> tensor:
    return extract_slice(values, (first,), (ROWS,), (1,))[:, None]


@triton.jit
def _put(
    values: tensor,
    key: tensor,
    out: tensor,
    head: tensor,
    head_key: tensor,
    channels: tensor,
    low: tensor,
    width: tensor,
) -> None:
    channel = tl.arange(0, values.shape[0])
    if key == head_key:
        tl.store(head + low + channel, values, channel < width)
    else:
        tl.store(out + key.to(tl.int64) * channels + low + channel, values, channel < width)


@triton.jit
def _where_maximal(values: tensor, maxima: tensor, ranks: tensor) -> tensor:
    return tl.where((values == maxima) | (values != values), ranks, 0.0)


@triton.jit
def _combined(a: tensor, b: tensor, IS_MAX: constexpr) -> tensor:
    return larger(a, b) if IS_MAX else a + b


@triton.jit
def _rows_at(tile: tensor, at: tensor, COUNT: constexpr) -> tensor:
    CHANNELS: constexpr = tile.shape[1]
    return extract_slice(tile.reshape(tile.numel), (at * CHANNELS,), (COUNT * CHANNELS,), (1,))


@triton.jit
def _reduce_run(
    tile: tensor, masks: tensor, fills: tensor, at: tensor, stop: tensor, IS_MAX: constexpr
) -> tensor:
    """The result of the rows from `at` to `stop`.

    The first step takes the rows that are left over. Slices of `masks` and `fills`, which change
    their value after eight rows, replace its other rows with 0 or with minus infinity.
    Positive values need no `fills`.
    """
    CHANNELS: constexpr = tile.shape[1]
    spare = (at - stop) & (_ABREAST - 1)
    mask = extract_slice(masks, (spare * CHANNELS,), (_ABREAST * CHANNELS,), (1,))
    abreast = only(_rows_at(tile, at, _ABREAST), mask)
    if IS_MAX and fills is not None:
        abreast += extract_slice(fills, (spare * CHANNELS,), (_ABREAST * CHANNELS,), (1,))
    for row in range(at + _ABREAST - spare, stop, _ABREAST):
        abreast = _combined(abreast, _rows_at(tile, row, _ABREAST), IS_MAX)
    return _halved(_halved(_halved(abreast, IS_MAX), IS_MAX), IS_MAX)


@triton.jit
def _halved(values: tensor, IS_MAX: constexpr) -> tensor:
    HALF: constexpr = values.shape[0] // 2
    first = extract_slice(values, (0,), (HALF,), (1,))
    both = _combined(first, extract_slice(values, (HALF,), (HALF,), (1,)), IS_MAX)
    # Without these steps, the compiler turns the halvings of a sum into additions of single rows.
    bits = both.reshape(2, HALF // 2).to(tl.int32, bitcast=True)
    return bits.to(tl.float32, bitcast=True).reshape(HALF)


@triton.jit
def in_turn(values: tensor, turn: tensor) -> tensor:
    """Adds a loop's count of 0. The compiler would otherwise use `values` ahead of the loop."""
    return values + turn.to(tl.float32)


@triton.jit
def joined(
    total: tensor, lost: tensor, has_lost: tensor, part: tensor, IS_MAX: constexpr
) -> tl.tuple:
    """A run's result with one more part, and what a sum has rounded off, to add with the next."""
    if IS_MAX:
        return larger(total, part), lost
    else:
        part += only(lost, -has_lost.to(tl.int32))  # an earlier run may have left NaN there
        joined = total + part
        # An infinite sum must not turn into NaN. A `tl.where` would make the scalar unit wait.
        taken = _within(joined, _LARGEST) - _within(total, _LARGEST)
        return joined, _within(_within(part, _LARGEST) - taken, _LARGEST_ULP)


@triton.jit
def _within(values: tensor, limit: constexpr) -> tensor:
    return smaller(larger(values, -limit), limit)
