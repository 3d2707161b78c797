"""The kernels of scatter_rows and bev_pool, on contiguous float32 tables.

    out[key] = sum of weight * table[row], or max of table[row], over the key's run

Keys are sorted, and are cut into equal spans, so one long run occupies all cores. A program stores
the runs that begin in a span. What the span has of an earlier run is its head, which `join_heads`
then brings to that run's result.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import (
    extract_slice,
    get_element,
    insert_slice,
    multibuffer,
    parallel,
)

from ascend_ops.npu.fused.kernels.common import (
    dense_copy,
    kept_for_scalars,
    kernel,
    larger,
    load_unpadded,
    once_if,
    smaller,
    tile_at,
    uninitialized,
)
from ascend_ops.npu.fused.kernels.key_runs import (
    gathered,
    is_below,
    keys_of,
    next_marked,
    only,
    within,
)
from ascend_ops.npu.fused.scatter_rows import WINDOW
from ascend_ops.npu.key_runs import KEY_BIAS

_BIAS = constexpr(KEY_BIAS)
_LARGEST, _LARGEST_ULP = constexpr(3.4028234663852886e38), constexpr(2.0**104)
_ABREAST = constexpr(8)  # rows of a run that one operation takes
_WINDOW = constexpr(WINDOW)
_MINUS_INFINITY = constexpr(-(2**23))  # its bits


@kernel
def reduce_runs(
    out: tensor,
    heads: tensor,
    table: tensor,
    keys: tensor,
    rows: tensor,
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
    """For a sum, `extra` is the weights.

    For a maximum, it is the maxima themselves. `out` then gets each run's highest rank: the float
    whose bits are the bias + `count` - row, for a row that has the maximum.
    """
    ROOM: constexpr = ROWS + _ABREAST  # a run's first operation may reach past the tile's rows
    lane, channel = tl.arange(0, _WINDOW), tl.arange(0, CHANNELS)
    listed = _listed(keys, count, bound)
    zero = tl.minimum(count, 0).to(tl.float32)  # adding it turns -0 into 0
    steps = (tl.arange(0, 2 * _ABREAST * CHANNELS) - _ABREAST * CHANNELS) >> 31
    masks = kept_for_scalars(steps)
    fills = kept_for_scalars((~steps & _MINUS_INFINITY).to(tl.float32, bitcast=True))
    for item in range(tl.program_id(0), spans * tl.cdiv(channels, CHANNELS), tl.num_programs(0)):
        span, low = item % spans, item // spans * CHANNELS
        first, end = _span(span, spans, listed)
        head_key = tl.where(first > 0, _key_at(keys, tl.maximum(first - 1, 0)), -1)
        width = tl.minimum(channels - low, CHANNELS)
        total, lost = tl.zeros([CHANNELS], tl.float32), tl.zeros([CHANNELS], tl.float32)
        last_key, lost_key = -1, -1
        for start in range(first, end, _WINDOW):
            used = tl.minimum(end - start, _WINDOW)
            own_keys = keys_of(load_unpadded(keys + start + lane, lane < used))
            own_rows = load_unpadded(rows + start + lane, lane < used)
            following = gathered(own_keys, tl.minimum(lane + 1, used - 1))
            lasts = kept_for_scalars(next_marked(is_below(own_keys, following), ROWS))
            own_keys = kept_for_scalars(own_keys)
            if HAS_EXTRA and IS_MAX:
                factors = (_BIAS + count - own_rows).to(tl.float32, bitcast=True)
            elif HAS_EXTRA:
                factors = load_unpadded(extra + start + lane, lane < used)
            base = 0
            while base < used:
                # Where it can, a tile ends with a run, which then needs no joining.
                size = get_element(lasts, (tl.minimum(base + ROWS * 3 // 4, used - 1),)) + 1
                size = tl.minimum(tl.minimum(size, used) - base, ROWS)
                tile = _fetch(table + low, own_rows, base, size, channels, width, ROOM, CHANNELS)
                if HAS_EXTRA:
                    own = tl.gather(factors, tl.minimum(base + tl.arange(0, ROOM), used - 1), 0)
                    if IS_MAX:
                        maxima = _fetch(
                            extra + low, own_keys, base, size, channels, width, ROOM, CHANNELS
                        )
                        tile = tl.where((tile == maxima) | (tile != tile), own[:, None], 0.0)
                    else:
                        tile *= own[:, None]
                at = 0
                while at < size:
                    key = get_element(own_keys, (base + at,))
                    stop = tl.minimum(get_element(lasts, (base + at,)) + 1 - base, size)
                    part, at = _reduce_run(tile, masks, fills, at, stop, IS_MAX), stop
                    for turn in range(once_if(key == last_key)):
                        part, lost = _joined(
                            _in_turn(total, turn), lost, key == lost_key, part, IS_MAX
                        )
                        lost_key = key
                    total, last_key = part + zero, key
                    if key == head_key:
                        target = heads + span.to(tl.int64) * channels
                        tl.store(target + low + channel, total, channel < width)
                    else:
                        target = out + key.to(tl.int64) * channels
                        tl.store(target + low + channel, total, channel < width)
                base += size


@kernel
def join_heads(
    out: tensor,
    heads: tensor,
    keys: tensor,
    spans: tl.int32,
    count: tl.int32,
    bound: tl.int32,
    channels: tl.int32,
    is_max: tl.int32,
    CHANNELS: constexpr,
) -> None:
    """Completes each run that leaves the span in which it begins."""
    listed, channel = _listed(keys, count, bound), tl.arange(0, CHANNELS)
    for span in range(tl.program_id(0), spans, tl.num_programs(0)):
        first, end = _span(span, spans, listed)
        key, last = _key_at(keys, tl.maximum(end - 1, 0)), span
        begins_here = (first == 0) | (_key_at(keys, tl.maximum(first - 1, 0)) != key)
        while begins_here & (end < listed) & (_key_at(keys, tl.minimum(end, count - 1)) == key):
            last += 1
            end = _span(last, spans, listed)[1]
        for low in range(0, tl.where(last > span, channels, 0), CHANNELS):
            inside = channel < channels - low
            target = out + key.to(tl.int64) * channels + low + channel
            total = load_unpadded(target, inside)
            best, lost = dense_copy(total), tl.zeros([CHANNELS], tl.float32)
            for later in range(span + 1, last + 1):
                head = heads + tl.cast(later, tl.int64) * channels + low + channel
                part = load_unpadded(head, inside)
                total, lost = _joined(total, lost, last > 0, part, False)
                best = larger(best, part)
            tl.store(target, dense_copy(best if is_max != 0 else total), inside)


@kernel
def spread(
    out: tensor,
    grad: tensor,
    argmax: tensor,
    keys: tensor,
    groups: tensor,
    count: tl.int32,
    channels: tl.int32,
    HAS_ARGMAX: constexpr,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """out[p] = grad[groups[p]], where that is also keys[p], and argmax[groups[p]] is p."""
    lane, numbers = tl.arange(0, _WINDOW), tl.arange(0, ROWS).to(tl.float32)
    first, end = _span(tl.program_id(0), tl.num_programs(0), count)
    for start in range(first, end, _WINDOW):
        used = tl.minimum(end - start, _WINDOW)
        own = load_unpadded(groups + start + lane, lane < used)
        is_listed = (keys_of(load_unpadded(keys + start + lane, lane < used)) - own - 1) >> 31
        is_listed = kept_for_scalars(is_listed)
        for base in range(0, used, ROWS):
            size, row = tl.minimum(used - base, ROWS), start + base
            bits = extract_slice(is_listed, (base,), (ROWS,), (1,))
            for low in range(0, channels, CHANNELS):
                width = tl.minimum(channels - low, CHANNELS)
                if HAS_ARGMAX:
                    tile, places = _fetch_both(
                        grad + low, argmax + low, own, base, size, channels, width, ROWS, CHANNELS
                    )
                    # A skipped row gets NaN, which equals nothing.
                    wanted = (numbers.to(tl.int32, bitcast=True) | ~bits).to(
                        tl.float32, bitcast=True
                    )
                    tile = tl.where((places - row).to(tl.float32) == wanted[:, None], tile, 0.0)
                else:
                    tile = _fetch(grad + low, own, base, size, channels, width, ROWS, CHANNELS)
                    tile = only(tile, bits[:, None])
                target = out + tl.cast(row, tl.int64) * channels + low
                pointers, inside = tile_at(target, channels, (size, width), (ROWS, CHANNELS))
                tl.store(pointers, tile, inside)


@kernel
def dot_products(
    out: tensor,
    left: tensor,
    left_rows: tensor,
    right: tensor,
    right_rows: tensor,
    count: tl.int32,
    channels: tl.int32,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """out[p] = dot(left[left_rows[p]], right[right_rows[p]]).

    Rows of `right` that follow each other, as a camera's pixels do, come a tile at a time.
    """
    lane, place, channel = tl.arange(0, _WINDOW), tl.arange(0, ROWS), tl.arange(0, CHANNELS)
    for start in range(tl.program_id(0) * _WINDOW, count, tl.num_programs(0) * _WINDOW):
        used = tl.minimum(count - start, _WINDOW)
        of_left = load_unpadded(left_rows + start + lane, lane < used)
        of_right = load_unpadded(right_rows + start + lane, lane < used)
        is_in_line = within(of_right - gathered(of_right, lane & -ROWS) - (lane & (ROWS - 1)), 1)
        is_stretch = tl.min(is_in_line.to(tl.float32).reshape(_WINDOW // ROWS, ROWS), 1)
        is_stretch = kept_for_scalars(is_stretch)
        for base in range(0, used, ROWS):
            size = tl.minimum(used - base, ROWS)
            total, lost = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
            for low in range(0, channels, CHANNELS):
                width = tl.minimum(channels - low, CHANNELS)
                if get_element(is_stretch, (base // ROWS,)) > 0:
                    row = right + get_element(of_right, (base,)).to(tl.int64) * channels + low
                    pointers, inside = tile_at(row, channels, (size, width), (ROWS, CHANNELS))
                    others = load_unpadded(pointers, inside)
                else:
                    others = _fetch(
                        right + low, of_right, base, size, channels, width, ROWS, CHANNELS
                    )
                products = others * _fetch(
                    left + low, of_left, base, size, channels, width, ROWS, CHANNELS
                )
                # What lies past the last channel may be NaN.
                part = tl.sum(only(products, -is_below(channel, width)[None, :]), 1)
                for turn in range(once_if(low > 0)):
                    part, lost = _joined(_in_turn(total, turn), lost, turn == 0, part, False)
                total = part
            tl.store(out + start + base + place, dense_copy(total), place < size)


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
def _span(span: tensor, spans: tensor, listed: tensor) -> tl.tuple:
    step = tl.cdiv(listed, spans)
    return tl.minimum(span * step, listed), tl.minimum((span + 1) * step, listed)


@triton.jit
def _fetch(
    table: tensor,
    rows: tensor,
    first: tensor,
    size: tensor,
    stride: tensor,
    width: tensor,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> tensor:
    """[ROWS, CHANNELS] with `size` of the `rows` from `first` on. The rest is undefined."""
    tile = _room_for(table, ROWS, CHANNELS)
    for i in parallel(size):
        tile = _with_row(
            tile, i, table + get_element(rows, (first + i,)).to(tl.int64) * stride, width
        )
    return tile


@triton.jit
def _fetch_both(
    table: tensor,
    other: tensor,
    rows: tensor,
    first: tensor,
    size: tensor,
    stride: tensor,
    width: tensor,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> tl.tuple:
    """`_fetch` from two tables. They share the slow read of each row's number."""
    tile, others = _room_for(table, ROWS, CHANNELS), _room_for(other, ROWS, CHANNELS)
    for i in parallel(size):
        offset = get_element(rows, (first + i,)).to(tl.int64) * stride
        tile = _with_row(tile, i, table + offset, width)
        others = _with_row(others, i, other + offset, width)
    return tile, others


@triton.jit
def _room_for(table: tensor, ROWS: constexpr, CHANNELS: constexpr) -> tensor:
    tile = uninitialized([ROWS, CHANNELS], table.dtype.element_ty)
    if tile.numel <= 9216:
        multibuffer(tile, 2)  # where there is room, the next tile comes during this one's work
    return tile


@triton.jit
def _with_row(tile: tensor, i: tensor, row: tensor, width: tensor) -> tensor:
    channel = tl.arange(0, tile.shape[1])
    values = load_unpadded(row + channel, channel < width)
    return insert_slice(tile, values[None, :], (i, 0), (1, tile.shape[1]), (1, 1))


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
    """
    CHANNELS: constexpr = tile.shape[1]
    spare = (at - stop) & (_ABREAST - 1)
    mask = extract_slice(masks, (spare * CHANNELS,), (_ABREAST * CHANNELS,), (1,))
    abreast = only(_rows_at(tile, at, _ABREAST), mask)
    if IS_MAX:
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
def _in_turn(values: tensor, turn: tensor) -> tensor:
    """Adds a loop's count of 0. The compiler would otherwise use `values` ahead of the loop."""
    return values + turn.to(tl.float32)


@triton.jit
def _joined(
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
