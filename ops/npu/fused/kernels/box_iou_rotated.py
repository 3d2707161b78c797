"""The IoU of rotated boxes. The reference has the same formula, and explains its steps.

    shared area = sum over b's edges of the integral of clamp(x) d clamp(y), in a's frame

A box is a tuple of the fields of the reference's `Boxes`. The IoU takes only the first `FIELDS`.
"""

import math

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import high_bits, kernel, larger, load_unpadded, smaller
from ascend_ops.shared.rotated_overlap import STEPS_PER_DEGREE

FIELDS, ALL_FIELDS = constexpr(7), constexpr(9)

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
    TILE: constexpr,
) -> None:
    loaded = load_tangents(tangents)
    for first in range(tl.program_id(0).to(tl.int64) * TILE, length, tl.num_programs(0) * TILE):
        box = read_boxes(boxes, loaded, first, length, TILE)
        store_boxes(table, box, first + tl.arange(0, TILE), length)


@kernel
def fill_ious(
    out: tensor,
    table1: tensor,
    table2: tensor,
    rows: tl.int64,
    columns: tl.int64,
    union: tl.float32,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """Fills `out` with the IoU of all pairs. If a tile is one column, `out` is transposed."""
    across = tl.cdiv(columns, COLUMNS)
    for tile in range(tl.program_id(0), tl.cdiv(rows, ROWS) * across, tl.num_programs(0)):
        i = tile // across * ROWS + tl.arange(0, ROWS)
        j = tile % across * COLUMNS + tl.arange(0, COLUMNS)
        a = [load_unpadded(table1 + k * rows + i, i < rows) for k in (0, 1, 2, 3, 4, 5)]
        b = [load_unpadded(table2 + k * columns + j, j < columns) for k in (0, 1, 2, 3, 4, 5, 6)]
        if COLUMNS == 1:
            tl.store(out + tile % across * rows + i, iou(a, b, union), i < rows)
        else:
            a, b = [field[:, None] for field in a], [field[None, :] for field in b]
            inside = (i < rows)[:, None] & (j < columns)[None, :]
            tl.store(out + i[:, None] * columns + j[None, :], iou(a, b, union), inside)


@kernel
def fill_paired_ious(
    out: tensor,
    boxes1: tensor,
    boxes2: tensor,
    tangents: tensor,
    length: tl.int64,
    union: tl.float32,
    TILE: constexpr,
) -> None:
    loaded = load_tangents(tangents)
    for first in range(tl.program_id(0).to(tl.int64) * TILE, length, tl.num_programs(0) * TILE):
        a, b = [read_boxes(boxes, loaded, first, length, TILE) for boxes in (boxes1, boxes2)]
        places = first + tl.arange(0, TILE)
        tl.store(out + places, iou(a, b, union), places < length)


@triton.jit
def load_tangents(tangents: tensor) -> tl.tuple:
    """Loads the heads and tails from 0 degrees on. A gather is vectorized only in chip memory."""
    steps = tl.arange(0, 4096)
    heads, inside = tangents + 45 * _STEPS + steps, steps <= 45 * _STEPS
    return tl.load(heads, inside), tl.load(heads + _TANGENTS, inside)


@triton.jit
def read_boxes(
    boxes: tensor, tangents: tl.tuple, first: tensor, length: tensor, TILE: constexpr
) -> tl.tuple:
    """Reads a tile of rows from the contiguous float32 `boxes`."""
    lanes, elements = tl.arange(0, TILE), tl.arange(0, 5 * TILE)
    rows = tl.load(boxes + first * 5 + elements, elements < (length - first) * 5, other=0.0)
    return turned_back([tl.gather(rows, lanes * 5 + k, 0) for k in (0, 1, 2, 3, 4)], tangents)


@triton.jit
def store_boxes(table: tensor, box: tl.tuple, places: tensor, length: tensor) -> None:
    for row in tl.static_range(len(box)):
        tl.store(table + row * length + places, box[row], places < length)


@triton.jit
def turned_back(columns: tl.tuple, tangents: tl.tuple) -> tl.tuple:
    x, y, width, height, degrees = columns
    area = width * height
    has_area = (width > 0) & (area >= _TINY) & (area <= _MOST_AREA) & (degrees * 0 == 0)
    degrees = _less_half_turns(tl.where(has_area, degrees, 0.0))
    quarters = nearest_whole(degrees / 90)
    degrees -= 90 * quarters
    steps = degrees * _STEPS
    nearest = smaller(larger(nearest_whole(steps), -45.0 * _STEPS), 45.0 * _STEPS)
    entries, sign = tl.abs(nearest).to(tl.int32), tl.where(nearest < 0, -1.0, 1.0)
    head, tail = [tl.gather(part, entries, 0) * sign for part in tangents]

    rest, tangent = (steps - nearest) * _RADIANS_PER_STEP, head + tail
    tail += rest * (1 + tangent * tangent) / (1 - tangent * rest)
    tangent, is_swapped = head + tail, tl.abs(quarters) == 1
    return (
        tl.where(has_area, x, float("nan")),
        y,
        tl.where(is_swapped, height, width) * 0.5,
        tl.where(is_swapped, width, height) * 0.5,
        head,
        tail,
        1 / tl.sqrt(1 + tangent * tangent),
        degrees,
        tl.abs(quarters),
    )


@triton.jit
def _less_half_turns(degrees: tensor) -> tensor:
    """Reduces angles modulo 180 degrees, exactly.

    Each step removes at most 2^16 periods. The angles are halved meanwhile, to avoid overflow.
    """
    is_usual = tl.max(tl.abs(degrees)) < 90 * 2.0**16
    half, period = degrees * 0.5, tl.where(is_usual, 90.0, 90 * 2.0**112).to(tl.float32)
    for _ in range(tl.where(is_usual, 1, 8)):
        half -= period * nearest_whole(half / period)
        period *= 2.0**-16
    return half * 2


@triton.jit
def nearest_whole(value: tensor) -> tensor:
    return tl.floor(value + 0.5)


@triton.jit
def iou(a: tl.tuple, b: tl.tuple, union: tensor = 1.0) -> tensor:
    """Returns the IoU or, if `union` is 0, the shared area divided by a's area.

    Similar steps are grouped together, because an operation waits only when it needs an earlier
    result.
    """
    a_width, a_height, a_head, a_tail = a[2:6]
    b_width, b_height, b_head, b_tail, b_cosine = b[2:7]
    u, v = _offset_along_axes(a, b)
    u, v = u * b_cosine, v * b_cosine
    cosine = (1 + a_head * b_head) + (a_head * b_tail + a_tail * (b_head + b_tail))
    sine = (a_head - b_head) + (a_tail - b_tail)
    length = tl.sqrt(cosine * cosine + sine * sine)
    cosine, sine = cosine / length, sine / length

    # The fourth axis needs no test: where it separates the boxes, all `ys` are equal.
    c, s = tl.abs(cosine), tl.abs(sine)
    gaps = [tl.abs(gap) for gap in (u, v, u * cosine - v * sine)]
    near = a_width * c, a_width * s, b_width * c
    far = a_height * s, a_height * c, b_height * s
    near = b_width + near[0], b_height + near[1], a_width + near[2]
    reaches = [near[i] + far[i] for i in (0, 1, 2)]
    meets = [gaps[i] < reaches[i] for i in (0, 1, 2)]

    # The edges are right, bottom, left and top. Edge i goes from corner i to the next corner.
    distances = u + b_width, v + b_height, u - b_width, v - b_height
    parts = [distances[i] * (sine, cosine)[i % 2] for i in (0, 1, 2, 3)]
    ys = all_within([parts[i] + parts[(i + 3) % 4] for i in (0, 1, 2, 3)], a_height)
    next_ys = ys[1], ys[2], ys[3], ys[0]
    over_cosine, over_sine = c * c, s * s
    over_cosine, over_sine = over_cosine + _TINY, over_sine + _TINY
    over_cosine, over_sine = cosine / over_cosine, sine / over_sine
    nx, ny = (cosine, -sine), (sine, cosine)
    over_nx, half_over_ny = (over_cosine, -over_sine), (over_sine * 0.5, over_cosine * 0.5)

    x0 = _crossings(distances, ny, ys, over_nx, a_width)
    x1 = _crossings(distances, ny, next_ys, over_nx, a_width)
    # These are halved, so that their sum is the mean height between x0 and x1.
    enters = _crossings(distances, nx, x0, half_over_ny, a_height * 0.5)
    leaves = _crossings(distances, nx, x1, half_over_ny, a_height * 0.5)
    heights = [enters[i] + leaves[i] for i in (0, 1, 2, 3)]
    widths = [x1[i] - x0[i] for i in (0, 1, 2, 3)]
    strips = [widths[i] * heights[i] for i in (0, 1, 2, 3)]
    ends = [x1[i] * next_ys[i] for i in (0, 1, 2, 3)]
    starts = [x0[i] * ys[i] for i in (0, 1, 2, 3)]
    edges = [ends[i] - starts[i] for i in (0, 1, 2, 3)]
    edges = [edges[i] - strips[i] for i in (0, 1, 2, 3)]
    shared = (edges[0] + edges[2]) + (edges[1] + edges[3])

    area_a, area_b = 4 * (a_width * a_height), 4 * (b_width * b_height)
    shared = smaller(smaller(larger(shared, 0.0), area_a), area_b)
    whole = area_a + area_b * union - shared * union
    return tl.where(meets[0] & meets[1] & meets[2], shared / whole, 0.0)


@triton.jit
def _crossings(
    distances: tl.tuple, normals: tl.tuple, given: tl.tuple, inverses: tl.tuple, limit: tensor
) -> tl.tuple:
    """Solves each edge's line for one coordinate, given the other, and clamps it to `limit`."""
    values = [normals[i % 2] * given[i] for i in (0, 1, 2, 3)]
    values = [distances[i] - values[i] for i in (0, 1, 2, 3)]
    return all_within([values[i] * inverses[i % 2] for i in (0, 1, 2, 3)], limit)


@triton.jit
def all_within(values: tl.tuple, limit: tensor) -> tl.tuple:
    values = [larger(value, -limit) for value in values]
    return [smaller(value, limit) for value in values]


@triton.jit
def _offset_along_axes(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Returns dx - dy * tangent and dy + dx * tangent, corrected for the rounding of dx and dy."""
    offsets, errors = differences(b, a)
    heads, tails = (-b[4], b[4]), (-b[5], b[5])
    # The split uses a bit mask, which a fused multiply-add cannot break.
    highs = [high_bits(offsets[1 - i]) for i in (0, 1)]
    small = [errors[1 - i] * heads[i] for i in (0, 1)]
    by_tail = [offsets[1 - i] * tails[i] for i in (0, 1)]
    lows = [offsets[1 - i] - highs[i] for i in (0, 1)]
    highs = [highs[i] * heads[i] for i in (0, 1)]
    small = [errors[i] + small[i] for i in (0, 1)]
    lows = [lows[i] * heads[i] for i in (0, 1)]
    turned = [offsets[i] + highs[i] for i in (0, 1)]
    small = [small[i] + by_tail[i] for i in (0, 1)]
    turned = [turned[i] + lows[i] for i in (0, 1)]
    return [turned[i] + small[i] for i in (0, 1)]


@triton.jit
def differences(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Returns the rounded `a[i] - b[i]` for i = 0 and 1, and their rounding errors."""
    rounded = [a[i] - b[i] for i in (0, 1)]
    parts = [a[i] - rounded[i] for i in (0, 1)]
    sums, rests = [rounded[i] + parts[i] for i in (0, 1)], [parts[i] - b[i] for i in (0, 1)]
    errors = [a[i] - sums[i] for i in (0, 1)]
    return rounded, [errors[i] + rests[i] for i in (0, 1)]
