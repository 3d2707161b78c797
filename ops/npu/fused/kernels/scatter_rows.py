"""The backwards of scatter_rows and bev_pool that need no sort, on contiguous float32 tables."""

import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import extract_slice, get_element

from ascend_ops.npu.fused.kernels.common import (
    dense_copy,
    kept_for_scalars,
    kernel,
    load_unpadded,
    once_if,
    tile_at,
)
from ascend_ops.npu.fused.kernels.fetching import fetch, fetch_both, span_of
from ascend_ops.npu.fused.kernels.key_runs import gathered, is_below, keys_of, only, within
from ascend_ops.npu.fused.kernels.reduce_runs import in_turn, joined
from ascend_ops.npu.fused.scatter_rows import WINDOW

_WINDOW = constexpr(WINDOW)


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
    first, end = span_of(tl.program_id(0), tl.num_programs(0), count)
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
                    tile, places = fetch_both(
                        grad + low, argmax + low, own, base, size, channels, width, ROWS, CHANNELS
                    )
                    # A skipped row gets NaN, which equals nothing.
                    wanted = (numbers.to(tl.int32, bitcast=True) | ~bits).to(
                        tl.float32, bitcast=True
                    )
                    tile = tl.where((places - row).to(tl.float32) == wanted[:, None], tile, 0.0)
                else:
                    tile = fetch(grad + low, own, base, size, channels, width, ROWS, CHANNELS)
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
                    others = fetch(
                        right + low, of_right, base, size, channels, width, ROWS, CHANNELS
                    )
                products = others * fetch(
                    left + low, of_left, base, size, channels, width, ROWS, CHANNELS
                )
                # What lies past the last channel may be NaN.
                part = tl.sum(only(products, -is_below(channel, width)[None, :]), 1)
                for turn in range(once_if(low > 0)):
                    part, lost = joined(in_turn(total, turn), lost, turn == 0, part, False)
                total = part
            tl.store(out + start + base + place, dense_copy(total), place < size)
