"""The gradient of the IoU of rotated boxes. ops/shared/rotated_slopes.py explains the steps.

The divisor of the shared area is `weights[0]` times a's area plus `weights[1]` times b's, minus the
shared area if both are 1. Arithmetic replaces selections, because each `tl.where` stalls the core.
"""

import math

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.box_iou_rotated import (
    all_within,
    differences,
    load_tangents,
    nearest_whole,
    read_boxes,
)
from ascend_ops.npu.fused.kernels.common import high_bits, kernel, larger, load_unpadded, smaller
from ascend_ops.shared.rotated_slopes import TIE

_TIE, _HUGE = constexpr(TIE[torch.float32]), constexpr(2.0**126)
_RADIANS = constexpr(math.radians(1))


@kernel
def fill_paired_gradient(
    planes: tensor,
    grad: tensor,
    ious: tensor,
    boxes: tensor,
    others: tensor,
    tangents: tensor,
    length: tl.int64,
    own_weight: tl.float32,
    other_weight: tl.float32,
    TILE: constexpr,
) -> None:
    """Fills `planes`, which is [5, length], with the gradient of `boxes`."""
    loaded = load_tangents(tangents)
    for first in range(tl.program_id(0).to(tl.int64) * TILE, length, tl.num_programs(0) * TILE):
        places = first + tl.arange(0, TILE)
        inside = places < length
        given = [load_unpadded(values + places, inside) for values in (grad, ious)]
        a, b = [read_boxes(each, loaded, first, length, TILE) for each in (boxes, others)]
        found = _slopes(a, _secant(a), b, given, (own_weight, other_weight), length - first)
        _store_gradient(planes + places, length, inside, a, found)


@kernel
def fill_gradient_parts(
    parts: tensor,
    grad: tensor,
    ious: tensor,
    table1: tensor,
    table2: tensor,
    rows: tl.int64,
    columns: tl.int64,
    span: tl.int64,
    own_weight: tl.float32,
    other_weight: tl.float32,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """Fills `parts`, which is [spans, 5, rows], with the gradient summed over `span` columns.

    A tile is one row or one column. If it is a column, `grad` and `ious` are transposed.
    """
    spans = tl.cdiv(columns, span)
    for item in range(tl.program_id(0), tl.cdiv(rows, ROWS) * spans, tl.num_programs(0)):
        top, left = item // spans * ROWS, item % spans * span
        i = top + tl.arange(0, ROWS)
        a = _load_boxes(table1, rows, i)
        secant = _secant(a)
        totals = [tl.zeros((ROWS * COLUMNS,), tl.float32) for _ in (0, 1, 2, 3, 4)]
        for first in range(left, tl.minimum(left + span, columns), COLUMNS):
            j = first + tl.arange(0, COLUMNS)
            if COLUMNS == 1:
                places, inside = first * rows + i, i < rows
            else:
                places, inside = top * columns + j, j < columns
            b = _load_boxes(table2, columns, j)
            given = [load_unpadded(values + places, inside) for values in (grad, ious)]
            found = _slopes(a, secant, b, given, (own_weight, other_weight), columns - first)
            totals = [totals[k] + found[k] for k in (0, 1, 2, 3, 4)]
        sums = totals if COLUMNS == 1 else [tl.sum(total, 0, keep_dims=True) for total in totals]
        _store_gradient(parts + item % spans * 5 * rows + i, rows, i < rows, a, sums)


@triton.jit
def _load_boxes(table: tensor, length: tensor, places: tensor) -> tl.tuple:
    rows = 0, 1, 2, 3, 4, 5, 6, 7, 8
    return [load_unpadded(table + row * length + places, places < length) for row in rows]


@triton.jit
def _store_gradient(
    pointers: tensor, stride: tensor, inside: tensor, a: tl.tuple, slopes: tl.tuple
) -> None:
    """Converts derivatives along a's own axes to the gradient of its box, and stores that."""
    along, across, width, height, radians = slopes
    tangent, cosine, is_swapped = a[4] + a[5], a[6], a[8] == 1
    gradient = (
        (along + across * tangent) * cosine,
        (across - along * tangent) * cosine,
        tl.where(is_swapped, height, width),
        tl.where(is_swapped, width, height),
        radians * _RADIANS,
    )
    for k in tl.static_range(5):
        tl.store(pointers + k * stride, gradient[k], inside)


@triton.jit
def _secant(a: tl.tuple) -> tl.tuple:
    """Returns the secant of a's angle as a 12-bit head and a tail."""
    secant = 1 / a[6]
    head = nearest_whole(secant * 2.0**11) * 2.0**-11
    missing = (1 - head * head + a[4] * a[4]) + a[5] * (2 * a[4] + a[5])
    return head, missing / (head + secant)


@triton.jit
def _slopes(
    a: tl.tuple,
    secant: tl.tuple,
    b: tl.tuple,
    given: tl.tuple,
    weights: tl.tuple,
    count: tensor,
) -> tl.tuple:
    """Returns `grad` times the IoU's derivatives by `a`. Only `count` lanes of `b` hold boxes."""
    grad, ious = given[0] + 0 * given[0], given[1]
    lengths, places = _edges_inside(a, secant, b)
    widths, heights = lengths[0] + lengths[2], lengths[1] + lengths[3]
    gain, loss = 1 + ious * (weights[0] * weights[1]), ious * (2 * weights[0])
    over_whole = gain / (a[2] * a[3] * (4 * weights[0]) + b[2] * b[3] * (4 * weights[1]))
    moments = [lengths[i] * places[i] for i in (0, 1, 2, 3)]
    half_gain = gain * 0.5
    changes = (
        (lengths[0] - lengths[2]) * gain,
        (lengths[1] - lengths[3]) * gain,
        widths * half_gain - loss * a[3],
        heights * half_gain - loss * a[2],
        ((moments[0] + moments[2]) + (moments[1] + moments[3])) * half_gain,
    )
    slopes = [change * over_whole for change in changes]
    slopes = [(slope * grad).to(tl.int32, bitcast=True) for slope in slopes]
    # The lengths are NaN for a box without area, or one so far away that a step overflows.
    meet = widths + heights + ious > 0
    if b[0].numel > 1:
        meet &= tl.arange(0, b[0].numel).to(tl.float32) < count.to(tl.float32)
    kept = tl.where(meet, -1, 0)
    return [(slope & kept).to(tl.float32, bitcast=True) for slope in slopes]


@triton.jit
def _edges_inside(a: tl.tuple, secant: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Returns the length inside b of a's right, bottom, left and top edge, and twice its middle."""
    quarters = nearest_whole((a[7] - b[7]) * (1 / 90))
    shift, is_turned = quarters * 45, tl.abs(quarters)
    turn = ((a[7] - shift) - (b[7] + shift)) * _RADIANS
    square, is_not_turned = turn * turn, 1 - is_turned
    sine = turn * _series(square, 1, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880)
    versine = square * _series(square, 1 / 2, -1 / 24, 1 / 720, -1 / 40320, 1 / 3628800)
    own, other = a[2:4], [b[2 + i] * is_not_turned + b[3 - i] * is_turned for i in (0, 1)]
    is_slanted = smaller(larger((tl.abs(turn) - _TIE) * _HUGE, 0.0), 1.0)
    is_parallel = 1 - is_slanted
    over_sine, over_cosine = is_slanted / (sine + is_parallel), 1 / (1 - versine)

    offsets, errors = differences(b, a)
    high, low = _along_axes(a, secant, offsets, errors)
    less, less_error = differences(other, own)
    more, more_error = differences(other, [-size for size in own])
    distance = tl.abs(offsets[0]) + tl.abs(offsets[1])
    u, v = [high[i] + low[i] for i in (0, 1)]
    sideways = v, -u, -v, u

    # One axis at a time keeps fewer values alive, so that a tile can be larger.
    lengths: tl.tuple = ()
    places: tl.tuple = ()
    for axis in tl.static_range(2):
        depths = own[axis] - (u, v)[axis], own[axis] + (u, v)[axis]
        bends = [depth * versine for depth in depths]
        highs = _plus_and_minus(less[axis], more[axis], high[axis])
        lows = _plus_and_minus(less_error[axis], more_error[axis], low[axis])
        flat = [highs[k] + lows[k] for k in (0, 1, 2, 3)]
        gaps = flat[0] + bends[0], flat[1] + bends[1], bends[0] - flat[2], bends[1] - flat[3]

        beyond = _all_beyond(gaps, (distance + more[axis]) * _TIE)
        shares = [beyond[i] - beyond[i + 2] for i in (0, 1)]
        shares = [share * is_parallel for share in shares]
        shares = [share + is_slanted for share in shares]

        cuts, room = [gap * over_sine for gap in gaps], is_parallel * _HUGE
        firsts = [smaller(cuts[i], cuts[i + 2]) for i in (0, 1)]
        lasts = [larger(cuts[i], cuts[i + 2]) for i in (0, 1)]
        middles = [depth * sine for depth in depths]
        starts = [middle - other[1 - axis] for middle in middles]
        ends = [middle + other[1 - axis] for middle in middles]
        firsts, lasts = [cut - room for cut in firsts], [cut + room for cut in lasts]
        starts, ends = [end * over_cosine for end in starts], [end * over_cosine for end in ends]
        starts = [larger(starts[i], firsts[i]) for i in (0, 1)]
        ends = [smaller(ends[i], lasts[i]) for i in (0, 1)]
        starts = [starts[i] + sideways[axis + 2 * i] for i in (0, 1)]
        ends = [ends[i] + sideways[axis + 2 * i] for i in (0, 1)]
        starts = [larger(start, -own[1 - axis]) for start in starts]
        ends = [smaller(end, own[1 - axis]) for end in ends]
        starts = [smaller(start, own[1 - axis]) for start in starts]
        ends = [larger(ends[i], starts[i]) for i in (0, 1)]
        inside = [ends[i] - starts[i] for i in (0, 1)]
        places = places + [starts[i] + ends[i] for i in (0, 1)]
        lengths = lengths + [inside[i] * shares[i] for i in (0, 1)]
    return [lengths[i] for i in (0, 2, 1, 3)], [places[i] for i in (0, 2, 1, 3)]


@triton.jit
def _plus_and_minus(less: tensor, more: tensor, offset: tensor) -> tl.tuple:
    return less + offset, less - offset, more - offset, more + offset


@triton.jit
def _all_beyond(gaps: tl.tuple, band: tensor) -> tl.tuple:
    """Returns 0 for each gap within the band, and otherwise 0.5 with the gap's sign."""
    below = -band
    held = [larger(gap, below) for gap in gaps]
    held = [smaller(gap, band) for gap in held]
    excess = [gaps[k] - held[k] for k in (0, 1, 2, 3)]
    return all_within([each * _HUGE for each in excess], 0.5)


@triton.jit
def _series(
    x: tensor, c0: constexpr, c1: constexpr, c2: constexpr, c3: constexpr, c4: constexpr
) -> tensor:
    return (((x * c4 + c3) * x + c2) * x + c1) * x + c0


@triton.jit
def _along_axes(a: tl.tuple, secant: tl.tuple, offsets: tl.tuple, errors: tl.tuple) -> tl.tuple:
    """Returns the offset's components along a's axes, as 12-bit heads and their remainders."""
    heads, tails = (-a[4], a[4]), (-a[5], a[5])
    highs = [high_bits(offsets[1 - i]) for i in (0, 1)]
    turned, lost = differences(offsets, [highs[i] * heads[1 - i] for i in (0, 1)])
    lows = [offsets[1 - i] - highs[i] for i in (0, 1)]
    small = [errors[1 - i] * heads[i] for i in (0, 1)]
    lost = [lost[i] + errors[i] for i in (0, 1)]
    by_tail = [offsets[1 - i] * tails[i] for i in (0, 1)]
    lows = [lows[i] * heads[i] for i in (0, 1)]
    small = [small[i] + lost[i] for i in (0, 1)]
    small = [small[i] + by_tail[i] for i in (0, 1)]
    small = [small[i] + lows[i] for i in (0, 1)]

    high = [turned[i] + small[i] for i in (0, 1)]
    high = [each * a[6] for each in high]
    high = [high_bits(each) for each in high]
    by_head, by_tail = [each * secant[0] for each in high], [each * secant[1] for each in high]
    turned, small = (
        [turned[i] - by_head[i] for i in (0, 1)],
        [small[i] - by_tail[i] for i in (0, 1)],
    )
    low = [turned[i] + small[i] for i in (0, 1)]
    return high, [each * a[6] for each in low]
