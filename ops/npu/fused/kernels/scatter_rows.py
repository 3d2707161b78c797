"""The kernels of scatter_rows and bev_pool, on contiguous float32 tables.

    out[key] = sum of weight * table[row], or max of table[row], over the key's run

Keys are sorted, and each program takes an equal span of them, so one long run occupies all cores.
A program stores the runs that begin in its span. What it has of an earlier run is its head, which
`join_heads` then brings to that run's result.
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
    kernel,
    larger,
    load_unpadded,
    once_if,
    smaller,
    uninitialized,
)
from ascend_ops.npu.fused.kernels.key_runs import is_below
from ascend_ops.npu.key_runs import KEY_BIAS

_BIAS = constexpr(KEY_BIAS)
_LARGEST, _LARGEST_ULP = constexpr(3.4028234663852886e38), constexpr(2.0**104)
_ABREAST = constexpr(8)  # rows of a run that one operation takes
_REPEAT = constexpr(64)  # floats that the vector unit takes at once


@kernel
def reduce_runs(
    out: tensor,
    heads: tensor,
    table: tensor,
    keys: tensor,
    rows: tensor,
    extra: tensor,
    has_extra: tl.int32,
    count: tl.int32,
    bound: tl.int32,
    channels: tl.int32,
    IS_MAX: constexpr,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """For a sum, `extra` is the weights.

    For a maximum, it is the maxima themselves. `out` then gets each run's highest rank: the float
    whose bits are the bias + `count` - row, for a row that has the maximum.
    """
    first, end = _span(tl.program_id(0), _listed(keys, count, bound))
    head_key = tl.where(first > 0, tl.load(keys + tl.maximum(first - 1, 0)), -1)
    lane, channel = tl.arange(0, ROWS), tl.arange(0, CHANNELS)
    zero = tl.minimum(count, 0).to(tl.float32)  # adding it turns -0 into 0
    for low in range(0, channels, CHANNELS):
        width = tl.minimum(channels - low, CHANNELS)
        total, lost = tl.zeros([CHANNELS], tl.float32), tl.zeros([CHANNELS], tl.float32)
        last_key, lost_key = -1, -1
        for start in range(first, end, ROWS):
            size = tl.minimum(end - start, ROWS)
            own_keys = load_unpadded(keys + start + lane, lane < size)
            own_rows = load_unpadded(rows + start + lane, lane < size)
            tile = _fetch(table + low, own_rows, size, channels, width, CHANNELS)
            for _ in range(once_if(has_extra != 0)):
                if IS_MAX:
                    maxima = _fetch(extra + low, own_keys, size, channels, width, CHANNELS)
                    ranks = (_BIAS + count - own_rows).to(tl.float32, bitcast=True)
                    tile = tl.where((tile == maxima) | (tile != tile), ranks[:, None], 0.0)
                else:
                    tile = _weighed(tile, load_unpadded(extra + start + lane, lane < size))
            at = 0
            while at < size:
                key = get_element(own_keys, (at,))
                part, at = _reduce_run(tile, own_keys, key, at, size, IS_MAX)
                for _ in range(once_if(key == last_key)):
                    part, lost = _joined(total, lost, key == lost_key, part, IS_MAX)
                    lost_key = key
                total, last_key = part + zero, key
                if key == head_key:
                    target = heads + tl.program_id(0).to(tl.int64) * channels
                    tl.store(target + low + channel, total, channel < width)
                else:
                    target = out + key.to(tl.int64) * channels
                    tl.store(target + low + channel, total, channel < width)


@kernel
def join_heads(
    out: tensor,
    heads: tensor,
    keys: tensor,
    count: tl.int32,
    bound: tl.int32,
    channels: tl.int32,
    is_max: tl.int32,
    CHANNELS: constexpr,
) -> None:
    """With as many programs as `reduce_runs` had. Each completes the run that leaves its span."""
    listed, channel = _listed(keys, count, bound), tl.arange(0, CHANNELS)
    first, end = _span(tl.program_id(0), listed)
    key = tl.load(keys + tl.maximum(end - 1, 0))
    begins_here = (first == 0) | (tl.load(keys + tl.maximum(first - 1, 0)) != key)
    last = tl.program_id(0)
    while begins_here & (end < listed) & (tl.load(keys + tl.minimum(end, count - 1)) == key):
        last += 1
        end = _span(last, listed)[1]
    for low in range(0, tl.where(last > tl.program_id(0), channels, 0), CHANNELS):
        inside = channel < channels - low
        target = out + key.to(tl.int64) * channels + low + channel
        total = load_unpadded(target, inside)
        best, lost = dense_copy(total), tl.zeros([CHANNELS], tl.float32)
        for program in range(tl.program_id(0) + 1, last + 1):
            head = load_unpadded(
                heads + tl.cast(program, tl.int64) * channels + low + channel, inside
            )
            total, lost = _joined(total, lost, last > 0, head, False)
            best = larger(best, head)
        tl.store(target, dense_copy(best if is_max != 0 else total), inside)


@kernel
def spread(
    out: tensor,
    grad: tensor,
    argmax: tensor,
    has_argmax: tl.int32,
    keys: tensor,
    count: tl.int32,
    channels: tl.int32,
    ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:
    """out[p] = grad[keys[p]], where argmax[keys[p]] is p. Every key is a row of both tables."""
    lane, channel = tl.arange(0, ROWS), tl.arange(0, CHANNELS)
    numbers = lane.to(tl.float32)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        size = tl.minimum(count - start, ROWS)
        own_keys = load_unpadded(keys + start + lane, lane < size)
        for low in range(0, channels, CHANNELS):
            width = tl.minimum(channels - low, CHANNELS)
            tile = _fetch(grad + low, own_keys, size, channels, width, CHANNELS)
            for _ in range(once_if(has_argmax != 0)):
                places = _fetch(argmax + low, own_keys, size, channels, width, CHANNELS)
                tile = tl.where((places - start).to(tl.float32) == numbers[:, None], tile, 0.0)
            target = out + tl.cast(start, tl.int64) * channels + low
            inside = (lane[:, None] < size) & (channel[None, :] < width)
            tl.store(target + lane[:, None] * channels + channel[None, :], dense_copy(tile), inside)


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
    """out[p] = dot(left[left_rows[p]], right[right_rows[p]])."""
    lane, channel = tl.arange(0, ROWS), tl.arange(0, CHANNELS)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        size = tl.minimum(count - start, ROWS)
        of_left = load_unpadded(left_rows + start + lane, lane < size)
        of_right = load_unpadded(right_rows + start + lane, lane < size)
        total, lost = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
        for low in range(0, channels, CHANNELS):
            width = tl.minimum(channels - low, CHANNELS)
            products = _fetch(left + low, of_left, size, channels, width, CHANNELS)
            products *= _fetch(right + low, of_right, size, channels, width, CHANNELS)
            # What lies past the last channel may be NaN, so its bits are cleared.
            bits = products.to(tl.int32, bitcast=True) & -is_below(channel, width)[None, :]
            products = bits.to(tl.float32, bitcast=True)
            total, lost = _joined(total, lost, low > 0, tl.sum(products, 1), False)
        tl.store(out + start + lane, dense_copy(total), lane < size)


@triton.jit
def _listed(keys: tensor, count: tensor, bound: tensor) -> tensor:
    """How many keys come before the skipped ones."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        is_listed = tl.load(keys + middle) < bound
        low, high = tl.where(is_listed, middle + 1, low), tl.where(is_listed, high, middle)
    return low


@triton.jit
def _span(program: tensor, listed: tensor) -> tl.tuple:
    step = tl.cdiv(listed, tl.num_programs(0))
    return tl.minimum(program * step, listed), tl.minimum((program + 1) * step, listed)


@triton.jit
def _fetch(
    table: tensor,
    rows: tensor,
    size: tensor,
    stride: tensor,
    width: tensor,
    CHANNELS: constexpr,
) -> tensor:
    """[ROWS, CHANNELS], of which only `size` rows and `width` channels are defined."""
    tile = uninitialized([rows.shape[0], CHANNELS], table.dtype.element_ty)
    if tile.numel <= 4096:
        multibuffer(tile, 2)  # where there is room, the next tile comes during this one's work
    channel = tl.arange(0, CHANNELS)
    for i in parallel(size):
        row = table + get_element(rows, (i,)).to(tl.int64) * stride
        values = load_unpadded(row + channel, channel < width)
        tile = insert_slice(tile, values[None, :], (i, 0), (1, CHANNELS), (1, 1))
    return tile


@triton.jit
def _weighed(tile: tensor, weights: tensor) -> tensor:
    """Only in rows of one repeat does a product broadcast at no cost."""
    REPEATS: constexpr = tile.numel // _REPEAT
    each = tl.gather(weights, tl.arange(0, REPEATS) // (tile.shape[1] // _REPEAT), 0)
    return (tile.reshape(REPEATS, _REPEAT) * each[:, None]).reshape(tile.shape)


@triton.jit
def _combined(a: tensor, b: tensor, IS_MAX: constexpr) -> tensor:
    return larger(a, b) if IS_MAX else a + b


@triton.jit
def _rows_at(tile: tensor, at: tensor, COUNT: constexpr) -> tensor:
    CHANNELS: constexpr = tile.shape[1]
    return extract_slice(tile.reshape(tile.numel), (at * CHANNELS,), (COUNT * CHANNELS,), (1,))


@triton.jit
def _has_key(keys: tensor, at: tensor, size: tensor, key: tensor) -> tensor:
    return (at < size) & (get_element(keys, (tl.minimum(at, size - 1),)) == key)


@triton.jit
def _reduce_run(
    tile: tensor, keys: tensor, key: tensor, at: tensor, size: tensor, IS_MAX: constexpr
) -> tl.tuple:
    """The result of the rows from `at` on that have `key`, and where they end."""
    CHANNELS: constexpr = tile.shape[1]
    part = dense_copy(_rows_at(tile, at, 1))
    at += 1
    for _ in range(once_if(_has_key(keys, at + _ABREAST - 1, size, key))):
        abreast = dense_copy(_rows_at(tile, tl.minimum(at, size - _ABREAST), _ABREAST))
        at += _ABREAST
        while _has_key(keys, at + _ABREAST - 1, size, key):
            abreast = _combined(abreast, _rows_at(tile, at, _ABREAST), IS_MAX)
            at += _ABREAST
        part = _combined(part, _halved(_halved(_halved(abreast, IS_MAX), IS_MAX), IS_MAX), IS_MAX)
    while _has_key(keys, at, size, key):
        part = _combined(part, _rows_at(tile, at, 1), IS_MAX)
        at += 1
    return part.reshape(CHANNELS), at


@triton.jit
def _halved(values: tensor, IS_MAX: constexpr) -> tensor:
    HALF: constexpr = values.shape[0] // 2
    first = extract_slice(values, (0,), (HALF,), (1,))
    return _combined(first, extract_slice(values, (HALF,), (HALF,), (1,)), IS_MAX)


@triton.jit
def _joined(
    total: tensor, lost: tensor, has_lost: tensor, part: tensor, IS_MAX: constexpr
) -> tl.tuple:
    """A run's result with one more part, and what a sum has rounded off, to add with the next."""
    if IS_MAX:
        return larger(total, part), lost
    else:
        part += lost * has_lost.to(tl.float32)
        joined = total + part
        # An infinite sum must not turn into NaN. A `tl.where` would make the scalar unit wait.
        taken = _within(joined, _LARGEST) - _within(total, _LARGEST)
        return joined, _within(_within(part, _LARGEST) - taken, _LARGEST_ULP)


@triton.jit
def _within(values: tensor, limit: constexpr) -> tensor:
    return smaller(larger(values, -limit), limit)
