"""Changes the layout of feature maps, everywhere or only near some boxes.

    copy[n, y, x, c] = map[n, c, y, x]    wherever a box may reach

A copy has dense channels, so it is stored pixel by pixel. A feature map has dense rows, so it is
stored in planes, except with CAST_PIXELS.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused.kernels.common import integer_of, kernel, load_unpadded, tile_at
from ascend_ops.npu.fused.kernels.pooling import (
    address,
    level_of,
    load_row,
    map_at,
    pixels_between,
)

PLANES_TO_PIXELS, CLEAR_PIXELS = constexpr(0), constexpr(1)
PIXELS_TO_PLANES, CAST_PIXELS = constexpr(2), constexpr(3)  # the first writes 0 far from boxes
CHANNELS = constexpr(128)

_COLUMNS = constexpr(32)
_SEGMENTS = constexpr(30)  # per row, with one bit each
# In pixels: the half-pixel shift, a box's minimum length, and the next pixel of a clamped sample.
_MARGIN = constexpr(3.5)


@kernel
def copy_near_boxes(
    boxes: tensor,
    levels: tensor,
    level_count: tl.int32,
    maps: tl.tuple,
    copies: tl.tuple,
    sizes: tl.tuple,
    ACTION: constexpr,
) -> None:
    """A work item is CHANNELS channels of one row. A negative box count selects all pixels."""
    images, channels, count, box_columns = [integer_of(n).to(tl.int32) for n in sizes]
    blocks, start = tl.cdiv(channels, CHANNELS), tl.program_id(0)
    regions = boxes, levels, level_count
    for level in range(tl.maximum(level_count, 1)):
        original, strides, _, _ = map_at(maps, level)
        copy, copy_strides, size, scale = map_at(copies, level)
        height, width = size
        segment, items = tl.cdiv(width, _SEGMENTS * _COLUMNS) * _COLUMNS, images * height * blocks
        for item in range(start, items, tl.num_programs(0)):
            c, row = item % blocks * CHANNELS, item // blocks
            y, image = row % height, row // height
            near = tl.where(count < 0, -1, 0)
            for box in range(count):
                if level_of(regions, box) == level:
                    values = boxes + box * box_columns
                    sound, owner, coordinates = load_row(values, level, images)
                    edges = _edges(coordinates, box_columns > 5, scale)
                    top, bottom = pixels_between(edges[0], edges[1], _MARGIN, height)
                    if sound & (owner == image) & (top <= y) & (y < bottom):
                        left, right = pixels_between(edges[2], edges[3], _MARGIN, width)
                        near |= (1 << tl.cdiv(right, segment)) - (1 << left // segment)
            for x in range(0, width, _COLUMNS):
                if ACTION == CAST_PIXELS:
                    own = address(original, strides, image, y, x, c), strides[2]
                else:
                    own = address(original, strides, image, c, y, x), strides[1]
                packed = address(copy, copy_strides, image, y, x, c), copy_strides[2]
                is_near = (near >> x // segment) & 1 != 0
                _copy_tile(own, packed, width - x, channels - c, is_near, ACTION)
        # The next level starts with the cores that had one item fewer.
        start = (start + tl.num_programs(0) - items % tl.num_programs(0)) % tl.num_programs(0)


@triton.jit
def _edges(coordinates: tl.tuple, is_rotated: tensor, scale: tl.tuple) -> tl.tuple:
    """Returns top, bottom, left and right. For a rotated box, they enclose it at any angle."""
    a, b, c, d = coordinates
    radius = (tl.where(c < 0, -c, c) + tl.where(d < 0, -d, d)) * 0.5
    top, bottom = tl.where(is_rotated, b - radius, b), tl.where(is_rotated, b + radius, d)
    left, right = tl.where(is_rotated, a - radius, a), tl.where(is_rotated, a + radius, c)
    return top * scale[0], bottom * scale[0], left * scale[1], right * scale[1]


@triton.jit
def _copy_tile(
    own: tl.tuple,
    packed: tl.tuple,
    columns: tensor,
    channels: tensor,
    is_near: tensor,
    ACTION: constexpr,
) -> None:
    planes, in_planes = tile_at(own[0], own[1], (channels, columns), (CHANNELS, _COLUMNS))
    pixels, in_pixels = tile_at(packed[0], packed[1], (columns, channels), (_COLUMNS, CHANNELS))
    if is_near:
        if ACTION == PLANES_TO_PIXELS:
            tl.store(pixels, tl.trans(load_unpadded(planes, in_planes)), in_pixels)
        elif ACTION == CLEAR_PIXELS:
            tl.store(pixels, 0.0, in_pixels)
        elif ACTION == PIXELS_TO_PLANES:
            tl.store(planes, tl.trans(load_unpadded(pixels, in_pixels)), in_planes)
        else:
            narrow, _ = tile_at(own[0], own[1], (columns, channels), (_COLUMNS, CHANNELS))
            tl.store(narrow, load_unpadded(pixels, in_pixels), in_pixels)
    elif ACTION == PIXELS_TO_PLANES:
        tl.store(planes, 0.0, in_planes)
