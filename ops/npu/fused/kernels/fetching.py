"""Brings chosen rows of a table on chip, with a transfer for each, and shares rows among cores.

The slow part of a transfer is the scalar unit's read of the row's number. The compiler lets a
transfer land in its tile only if the loop puts one row into that tile in each turn.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import get_element, insert_slice, multibuffer, parallel

from ascend_ops.npu.fused.kernels.common import load_unpadded, uninitialized


@triton.jit
def span_of(span: tensor, spans: tensor, count: tensor) -> tl.tuple:
    """The first of a span's rows, and their end. No span splits a pair of rows."""
    step = 2 * tl.cdiv(count, 2 * spans)
    return tl.minimum(span * step, count), tl.minimum((span + 1) * step, count)


@triton.jit
def fetch(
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
def fetch_both(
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
    """`fetch` from two tables. They share the read of each row's number."""
    tile, others = _room_for(table, ROWS, CHANNELS), _room_for(other, ROWS, CHANNELS)
    for i in parallel(size):
        offset = get_element(rows, (first + i,)).to(tl.int64) * stride
        tile = _with_row(tile, i, table + offset, width)
        others = _with_row(others, i, other + offset, width)
    return tile, others


@triton.jit
def fetch_pairs(
    table: tensor,
    pairs: tensor,
    first: tensor,
    size: tensor,
    stride: tensor,
    width: tensor,
    PAIRS: constexpr,
    CHANNELS: constexpr,
) -> tl.tuple:
    """`fetch` with two row numbers in each int64 of `pairs`. Returns a tile for each half."""
    evens, odds = _room_for(table, PAIRS, CHANNELS), _room_for(table, PAIRS, CHANNELS)
    for i in parallel(size):
        pair = get_element(pairs, (first + i,))
        evens = _with_row(evens, i, table + (pair & 0xFFFFFFFF) * stride, width)
        odds = _with_row(odds, i, table + (pair >> 32) * stride, width)
    return evens, odds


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
