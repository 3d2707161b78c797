"""Where the samples of a rotated box lie, with the roundings of `shared.roi_rotation`.

A `frame` is the centre's y and x, the cosine and the sine, and the box's two axes, down and across.
An axis is (low, step, samples, samples to visit in a bin, start of the map, samples a pixel).

A round is one sample of each of a row's BINS bins. Rounds go by row, then down, then across.
"""

import math

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import insert_slice

from ascend_ops.npu.fused.kernels.common import larger, smaller, uninitialized
from ascend_ops.npu.fused.kernels.pooling import (
    BINS,
    ceil,
    clamp,
    floor,
    is_finite,
    level_of,
    load_row,
    map_at,
)
from ascend_ops.npu.fused.kernels.sampling import axis_from

ROUNDS = constexpr(32)  # rounds that are located at once

_ROUNDER = constexpr(1.5 * 2.0**23)  # adding this rounds a float32 to a whole number
_RADIANS = constexpr(math.pi / 180)


@triton.jit
def _less_whole_turns(degrees: tensor) -> tensor:
    """Returns `fmod(degrees, 360)`. Each subtraction is exact."""
    rest = tl.where(degrees < 0, -degrees, degrees)
    doublings = (rest.to(tl.int32, bitcast=True) >> 23) - (127 + 8)
    for step in range(doublings + 1):
        turns = 360 * ((127 + doublings - step) << 23).to(tl.float32, bitcast=True)
        rest = tl.where(rest >= turns, rest - turns, rest)
    return tl.where(degrees < 0, -rest, rest)


@triton.jit
def _series(square: tensor, FIRST_POWER: constexpr) -> tensor:
    total = 0.0
    for k in tl.static_range(5, -1, -1):
        total = total * square + _coefficient(k, FIRST_POWER)
    return total


@triton.constexpr_function
def _coefficient(k: int, first_power: int) -> float:
    return float((-1) ** k / math.factorial(2 * k + first_power))


@triton.jit
def cosine_and_sine(degrees: tensor) -> tl.tuple:
    degrees = _less_whole_turns(degrees)
    quarters = degrees * (1 / 90) + _ROUNDER - _ROUNDER
    radians = (degrees - 90 * quarters) * _RADIANS
    cosine, sine = _series(radians * radians, 0), _series(radians * radians, 1) * radians
    is_odd, is_back = quarters.to(tl.int32) & 1 != 0, quarters.to(tl.int32) & 2 != 0
    cosine, sine = tl.where(is_odd, -sine, cosine), tl.where(is_odd, cosine, sine)
    return tl.where(is_back, -cosine, cosine), tl.where(is_back, -sine, sine)


@triton.jit
def load_frame(
    pyramid: tl.tuple, regions: tl.tuple, box: tensor, sizes: tl.tuple, sampling: tl.tuple
) -> tl.tuple:
    """Returns whether a rotated box is sound, its image, its feature map, and its frame there."""
    level, row = level_of(regions, box), regions[0] + box.to(tl.int64) * 6
    first, strides, size, scale = map_at(pyramid, level)
    sound, image, coordinates = load_row(row, level, sizes[0])
    x, y, width, height = [value * scale[0] for value in coordinates]
    degrees = tl.load(row + 5)
    sound &= is_finite(degrees)
    cosine, sine = cosine_and_sine(tl.where(sound, degrees, 0.0))
    shift = tl.where(sampling[1] != 0, 0.5, 0.0)
    centre = y - shift, x - shift
    pixels = tl.where(sound, tl.minimum(size[0], size[1]), 0)
    down = _axis(height, sizes[2], pixels, sampling, _shadow(size, centre, cosine, sine))
    across = _axis(width, sizes[3], pixels, sampling, _shadow(size, centre, -sine, cosine))
    frame = centre[0], centre[1], cosine, sine, down, across
    return sound, image, (first, strides, size[0], size[1]), frame


@triton.jit
def _shadow(size: tl.tuple, centre: tl.tuple, by_y: tensor, by_x: tensor) -> tl.tuple:
    """Returns the start and length, along an axis of the box, of the area where samples count."""
    tall, wide = (size[0] + 1) * by_y, (size[1] + 1) * by_x
    corner = (-1 - centre[0]) * by_y + (-1 - centre[1]) * by_x
    start = corner + tl.where(tall < 0, tall, 0.0) + tl.where(wide < 0, wide, 0.0)
    return start, tl.where(tall < 0, -tall, tall) + tl.where(wide < 0, -wide, wide)


@triton.jit
def _axis(
    side: tensor, bins: tensor, pixels: tensor, sampling: tl.tuple, shadow: tl.tuple
) -> tl.tuple:
    """Returns an axis. Of a bin longer than the feature map, only near samples are visited.

    This applies only to adaptive sampling.
    """
    ratio, aligned = sampling
    side = tl.where((aligned == 0) & (side < 1), 1.0, side)
    low, step, samples, _, _ = axis_from(side * -0.5, side, bins, pixels, ratio, aligned)
    density = samples / step
    most = ceil(clamp(shadow[1] * density, 0.0, 2.0**22)).to(tl.float32) + 6
    is_long = (ratio == 0) & (samples > most)
    visits = tl.where(is_long, most, samples).to(tl.int32)
    start, density = tl.where(is_long, shadow[0], 0.0), tl.where(is_long, density, 0.0)
    return low, step, samples, visits, start, density


@triton.jit
def rows_near_map(frame: tl.tuple, rows: tl.tuple) -> tl.tuple:
    """Returns the range of an item's bin rows that can have a sample on the feature map."""
    low, step, _, visits, start, density = frame[4]
    first = floor(clamp((start - low) / step - 0.01, -1.0, 8192.0))
    is_long = density > 0
    end = tl.where(is_long, tl.minimum(first + 3, rows[1]), rows[1])
    first = tl.where(is_long, tl.maximum(first, rows[0]), rows[0])
    return first, tl.where((visits > 0) & (frame[5][3] > 0), tl.maximum(end, first), first)


@triton.jit
def rounds_of(frame: tl.tuple) -> tl.tuple:
    """Returns the rounds per row of bins, and how many rows `locate` handles at once."""
    rounds = frame[4][3].to(tl.int64) * frame[5][3]
    return rounds, ROUNDS // clamp(rounds, 1, ROUNDS).to(tl.int32)


@triton.jit
def _offsets(axis: tl.tuple, bin: tensor, visit: tensor) -> tl.tuple:
    """Returns the samples' offsets from the centre, and a value that is positive if they exist."""
    low, step, samples, _, start, density = axis
    edge = low + bin * step
    sample = larger(tl.floor((start - edge) * density) - 2, 0.0) + visit
    return edge + (sample + 0.5) * step / samples, samples - sample


@triton.jit
def _neighbours(position: tensor, size: tensor) -> tl.tuple:
    """Returns the pixel before each position, the next pixel's weight, and a margin.

    The margin is negative where the sample is too far outside the feature map to count.
    """
    size = size.to(tl.float32)
    inside = smaller(position + 1, size - position)
    position = smaller(larger(position, 0.0), size - 1)
    below = tl.floor(position)
    return below, position - below, inside


@triton.jit
def locate(frame: tl.tuple, size: tl.tuple, row: tensor, done: tensor, column: tensor) -> tl.tuple:
    """Locates the next [ROUNDS, BINS] samples, after `done` rounds of a row of bins.

    Returns the row of each sample's first tap or -1, its column, and the weights of all taps. The
    weights are [4, ROUNDS, BINS]: top left, top right, bottom left, bottom right. All three results
    are flat float vectors.
    """
    centre_y, centre_x, cosine, sine, down, across = frame
    tall, wide = down[3].to(tl.float32), across[3].to(tl.float32)
    lane = tl.arange(0, ROUNDS * BINS).to(tl.float32)
    round = tl.floor(lane * (1 / BINS))
    j = lane - round * BINS + column.to(tl.float32)
    visit_x = round + (done % across[3]).to(tl.float32)
    carry = tl.floor((visit_x + 0.5) / wide)
    visit_x, visit_y = visit_x - carry * wide, carry + (done // across[3]).to(tl.float32)
    carry = tl.floor((visit_y + 0.5) / tall)
    v, left_y = _offsets(down, carry + row.to(tl.float32), visit_y - carry * tall)
    u, left_x = _offsets(across, j, visit_x)

    y, below, inside_y = _neighbours(centre_y - u * sine + v * cosine, size[0])
    x, right, inside_x = _neighbours(centre_x + u * cosine + v * sine, size[1])
    counts = smaller(smaller(inside_y, inside_x), smaller(left_y, left_x) - 1) >= 0
    share = tl.where(counts, 1 / down[2] / across[2], 0.0)
    below, right = tl.where(counts, below, 0.0), tl.where(counts, right, 0.0)
    above, left = (1 - below) * share, 1 - right
    below *= share
    shares = above * left, above * right, below * left, below * right
    weights = uninitialized([4 * ROUNDS * BINS], tl.float32)
    for tap in tl.static_range(4):
        weights = insert_slice(weights, shares[tap], (tap * ROUNDS * BINS,), (ROUNDS * BINS,), (1,))
    return tl.where(counts, y, -1.0), tl.where(counts, x, 0.0), weights
