"""The IoU of rotated boxes. The reference has the same formula, and explains its steps.

A box is the tuple (x, y, half width, half height, tangent's head, tangent's tail, cosine).
"""

import math

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.box_iou_rotated import STEPS_PER_DEGREE
from ascend_ops.npu.fused.kernels.common import kernel, larger, load_strided, smaller

FIELDS = constexpr(7)

_STEPS = constexpr(STEPS_PER_DEGREE)
_TANGENTS = constexpr(90 * STEPS_PER_DEGREE + 1)
_RADIANS_PER_STEP = constexpr(math.radians(1 / STEPS_PER_DEGREE))
_TINY, _MOST_AREA = constexpr(2.0**-126), constexpr(2.0**124 - 2.0**100)


@kernel
def prepare(
    boxes: tensor,
    table: tensor,
    tangents: tensor,
    length: tl.int64,
    box_stride: tl.int64,
    column_stride: tl.int64,
    TILE: constexpr,
) -> None:
    loaded = load_tangents(tangents)
    for first in range(tl.program_id(0).to(tl.int64) * TILE, length, tl.num_programs(0) * TILE):
        store_boxes(table, (boxes, box_stride, column_stride), loaded, first, length, TILE)


@kernel
def fill_ious(
    out: tensor,
    table1: tensor,
    table2: tensor,
    rows: tl.int64,
    columns: tl.int64,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    across = tl.cdiv(columns, COLUMNS)
    for tile in range(tl.program_id(0), tl.cdiv(rows, ROWS) * across, tl.num_programs(0)):
        i = tile // across * ROWS + tl.arange(0, ROWS)
        j = tile % across * COLUMNS + tl.arange(0, COLUMNS)
        a = [tl.load(table1 + k * rows + i, i < rows)[:, None] for k in (0, 1, 2, 3, 4, 5)]
        b = [tl.load(table2 + k * columns + j, j < columns)[None, :] for k in (0, 1, 2, 3, 4, 5, 6)]
        inside = (i < rows)[:, None] & (j < columns)[None, :]
        tl.store(out + i[:, None] * columns + j[None, :], iou(a, b), inside)


@triton.jit
def load_tangents(tangents: tensor) -> tl.tuple:
    """The heads and tails from 0 degrees on. A gather is vector work only within the chip."""
    steps = tl.arange(0, 4096)
    heads, inside = tangents + 45 * _STEPS + steps, steps <= 45 * _STEPS
    return tl.load(heads, inside), tl.load(heads + _TANGENTS, inside)


@triton.jit
def store_boxes(
    table: tensor,
    source: tl.tuple,
    tangents: tl.tuple,
    first: tensor,
    length: tensor,
    TILE: constexpr,
) -> None:
    """Makes a tile of the argument's rows into columns of `table`."""
    boxes, box_stride, column_stride = source
    places = first + tl.arange(0, TILE)
    x, y, width, height, degrees = [
        load_strided(boxes + places * box_stride + column * column_stride, places < length)
        for column in (0, 1, 2, 3, 4)
    ]
    area = width * height
    has_area = (width > 0) & (area >= _TINY) & (area <= _MOST_AREA) & (degrees * 0 == 0)
    degrees = _less_half_turns(tl.where(has_area, degrees, 0.0))
    quarters = _nearest(degrees / 90)
    steps = (degrees - 90 * quarters) * _STEPS
    nearest = _within(_nearest(steps), 45.0 * _STEPS)
    entries, sign = tl.abs(nearest).to(tl.int32), tl.where(nearest < 0, -1.0, 1.0)
    head, tail = [tl.gather(part, entries, 0) * sign for part in tangents]

    rest, tangent = (steps - nearest) * _RADIANS_PER_STEP, head + tail
    tail += rest * (1 + tangent * tangent) / (1 - tangent * rest)
    tangent, is_swapped = head + tail, tl.abs(quarters) == 1
    box = (
        tl.where(has_area, x, float("nan")),
        y,
        tl.where(is_swapped, height, width) * 0.5,
        tl.where(is_swapped, width, height) * 0.5,
        head,
        tail,
        1 / tl.sqrt(1 + tangent * tangent),
    )
    for row in tl.static_range(FIELDS):
        tl.store(table + row * length + places, box[row], places < length)


@triton.jit
def _less_half_turns(degrees: tensor) -> tensor:
    """Exactly: each step takes off at most 2^16 periods. Halved, so that none overflows."""
    half, period = degrees * 0.5, tl.cast(90 * 2.0**112, tl.float32)
    for _ in range(8):
        half -= period * _nearest(half / period)
        period *= 2.0**-16
    return half * 2


@triton.jit
def _nearest(value: tensor) -> tensor:
    return tl.floor(value + 0.5)


@triton.jit
def iou(a: tl.tuple, b: tl.tuple) -> tensor:
    a_width, a_height, a_head, a_tail = a[2:6]
    b_width, b_height, b_head, b_tail, b_cosine = b[2:7]
    dx, dy = _difference(b[0], a[0]), _difference(b[1], a[1])
    u = _plus_product(dx, dy, -b_head, -b_tail) * b_cosine
    v = _plus_product(dy, dx, b_head, b_tail) * b_cosine
    cosine = (1 + a_head * b_head) + (a_head * b_tail + a_tail * (b_head + b_tail))
    sine = (a_head - b_head) + (a_tail - b_tail)
    length = tl.sqrt(cosine * cosine + sine * sine)
    cosine, sine = cosine / length, sine / length

    c, s = tl.abs(cosine), tl.abs(sine)
    meet = (
        (tl.abs(u) < b_width + a_width * c + a_height * s)
        & (tl.abs(v) < b_height + a_width * s + a_height * c)
        & (tl.abs(u * cosine - v * sine) < a_width + b_width * c + b_height * s)
        & (tl.abs(u * sine + v * cosine) < a_height + b_width * s + b_height * c)
    )

    left, right, top, bottom = u - b_width, u + b_width, v - b_height, v + b_height
    y0 = _within(right * sine + top * cosine, a_height)
    y1 = _within(right * sine + bottom * cosine, a_height)
    y2 = _within(left * sine + bottom * cosine, a_height)
    y3 = _within(left * sine + top * cosine, a_height)
    over_cosine, over_sine = cosine / (c * c + _TINY), sine / (s * s + _TINY)
    along = cosine, sine, over_cosine, over_sine, a_width, a_height
    across = -sine, cosine, -over_sine, over_cosine, a_width, a_height
    shared = (_edge(right, y0, y1, along) + _edge(left, y2, y3, along)) + (
        _edge(bottom, y1, y2, across) + _edge(top, y3, y0, across)
    )

    area_a, area_b = 4 * (a_width * a_height), 4 * (b_width * b_height)
    shared = smaller(smaller(larger(shared, 0.0), area_a), area_b)
    return tl.where(meet, shared / (area_a + area_b - shared), 0.0)


@triton.jit
def _edge(distance: tensor, y0: tensor, y1: tensor, frame: tl.tuple) -> tensor:
    nx, ny, over_nx, over_ny, half_width, half_height = frame
    x0 = _within((distance - ny * y0) * over_nx, half_width)
    x1 = _within((distance - ny * y1) * over_nx, half_width)
    enters = _within((distance - nx * x0) * over_ny, half_height)
    leaves = _within((distance - nx * x1) * over_ny, half_height)
    return x1 * y1 - x0 * y0 - (x1 - x0) * (enters + leaves) * 0.5


@triton.jit
def _within(value: tensor, limit: tensor) -> tensor:
    return smaller(larger(value, -limit), limit)


@triton.jit
def _difference(a: tensor, b: tensor) -> tl.tuple:
    rounded = a - b
    part_of_b = a - rounded
    return rounded, (a - (rounded + part_of_b)) + (part_of_b - b)


@triton.jit
def _plus_product(base: tl.tuple, factor: tl.tuple, head: tensor, tail: tensor) -> tensor:
    # By a mask, which no fusing of a multiplication with an addition can spoil.
    high = (factor[0].to(tl.int32, bitcast=True) & -0x1000).to(tl.float32, bitcast=True)
    small = base[1] + factor[1] * head + factor[0] * tail
    return base[0] + high * head + (factor[0] - high) * head + small
