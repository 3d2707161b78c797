"""Tests a tile of points against one box at a time, with the roundings of `points_in_boxes`.

Comparing vectors would stall the scalar unit, so the kernel uses the sign of a difference.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import dense_copy, kernel, load_unpadded
from ascend_ops.npu.fused.kernels.pooling import is_finite
from ascend_ops.npu.fused.kernels.rotation import cosine_and_sine
from ascend_ops.points_in_boxes import DEGREES_A_RADIAN

_DEGREES = constexpr(DEGREES_A_RADIAN)


@kernel
def find_boxes(
    inside: tensor,
    firsts: tensor,
    points: tensor,
    boxes: tensor,
    items: tl.int32,
    rows: tl.int32,
    count: tl.int32,
    parts: tl.int32,
    is_first: tl.int32,
    TILE: constexpr,
) -> None:
    """Fills int32 `firsts` [B, P], or int8 `inside` [B, M, P] with the boxes split in `parts`."""
    lanes, words = tl.arange(0, TILE), tl.arange(0, 3 * TILE)
    tiles = tl.cdiv(rows, TILE)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        cloud, start = (item // parts // tiles).to(tl.int64), item // parts % tiles * TILE
        used, own = tl.minimum(rows - start, TILE), boxes + cloud * count * 7
        tile = load_unpadded(points + (cloud * rows + start) * 3 + words, words < used * 3)
        places = tl.minimum(lanes, used - 1) * 3
        x, y = tl.gather(tile, places, 0), tl.gather(tile, places + 1, 0)
        z = tl.gather(tile, places + 2, 0)
        # the height test reads only a sign bit, so NaN could pass it
        z = tl.where(z == z, z, float("inf"))
        if is_first:
            best = tl.zeros([TILE], tl.int32)
            for box in range(count):
                best = tl.minimum(best, _held(x, y, z, own + box * 7) * (count - box))
            first = best + count + ((-1 - best) >> 31) * (count + 1)
            tl.store(firsts + cloud * rows + start + lanes, dense_copy(first), lanes < used)
        else:
            for box in range(item % parts, count, parts):
                ones = (_held(x, y, z, own + box * 7).to(tl.float32) * -1.0).to(tl.float16)
                line = inside + (cloud * count + box) * rows + start
                tl.store(line + lanes, ones.to(tl.int8), lanes < used)


@triton.jit
def _held(x: tensor, y: tensor, z: tensor, box: tensor) -> tensor:
    """Returns int32 -1 for each point in the box, and 0 for the others."""
    degrees = tl.load(box + 6) * _DEGREES
    sound = is_finite(degrees)
    for field in tl.static_range(6):
        sound &= is_finite(tl.load(box + field))
    cosine, sine = cosine_and_sine(tl.where(sound, degrees, 0.0))
    half_height = tl.load(box + 5) * 0.5
    half_height = tl.where(sound, tl.where(half_height == 0, 0.0, half_height), -1.0)
    dx, dy = x - tl.load(box), y - tl.load(box + 1)
    along = tl.abs(dx * cosine + dy * sine) - tl.load(box + 3) * 0.5
    across = tl.abs(dy * cosine - dx * sine) - tl.load(box + 4) * 0.5
    room = half_height - tl.abs(z - tl.where(sound, tl.load(box + 2), 0.0))
    return (_bits(along) & _bits(across) & ~_bits(room)) >> 31


@triton.jit
def _bits(values: tensor) -> tensor:
    return values.to(tl.int32, bitcast=True)
