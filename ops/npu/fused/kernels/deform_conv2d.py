"""The sampling of deform_conv2d and its backward. aclnn does the matrix products.

    columns[channel, tap, pixel] = mask[tap, pixel] * bilinear(input[channel], position[tap, pixel])
    position = pixel * stride - padding + tap * dilation + offset[tap, pixel], along each axis

A program takes a block of output pixels of one offset group. It locates SAMPLES of the weight's
taps at once, and then takes one tap of all pixels at a time. All tensors are contiguous float32.
"""

import triton
import triton.language as tl

from ascend_ops.npu.fused.kernels.bilinear import (
    BACKWARD_LANES,
    CHANNELS,
    ENTRY,
    LANES,
    SAMPLES,
    ZEROS,
    add_dots,
    blend,
    fetch,
    locate,
    slopes,
    spread,
    store_tile,
    tap_shares,
    zero_dots,
)
from ascend_ops.npu.fused.kernels.common import integer_of, kernel, load_unpadded, tile_at


@triton.jit
def _real(size: tl.tensor) -> tl.tensor:
    return integer_of(size).to(tl.int32).to(tl.float32)


@triton.jit
def _grid(first: tl.tensor, grid: tl.tuple, COUNT: tl.constexpr) -> tl.tuple:
    """Returns y and x of COUNT points from `first` on. `grid` is (width, y step, x step)."""
    width = integer_of(grid[0]).to(tl.int32)
    column = tl.arange(0, COUNT).to(tl.float32) + (first % width).to(tl.float32)
    # Adding 0.5 keeps the quotient away from integers, which the chip's division may just miss.
    rows_on = tl.floor((column + 0.5) / _real(grid[0]))
    row, column = rows_on + (first // width).to(tl.float32), column - rows_on * _real(grid[0])
    return row * _real(grid[1]), column * _real(grid[2])


@triton.jit
def _load_and_locate(
    given: tl.tuple,
    at: tl.tensor,
    tap: tl.tensor,
    pixel: tl.tensor,
    used: tl.tuple,
    PIXELS: tl.constexpr,
) -> tl.tuple:
    """Returns the results of `locate`, and the mask.

    `used` is the number of taps and pixels, starting at `tap` and `pixel`. `at` is the offset of
    the first tap in the mask.
    """
    offsets, masks, geometry, is_masked, pixels = given
    of_output, of_weight, padding, shape = geometry
    pixel_y, pixel_x = _grid(pixel, of_output, PIXELS)
    tap_y, tap_x = _grid(tap, of_weight, SAMPLES)
    moves, inside = tile_at(offsets + 2 * at + pixel, 2 * pixels, used, (SAMPLES, PIXELS))
    y = (pixel_y - _real(padding[0]))[None, :] + tap_y[:, None] + load_unpadded(moves, inside)
    x = (pixel_x - _real(padding[1]))[None, :] + tap_x[:, None]
    x += load_unpadded(moves + pixels, inside)
    # Unused pixels are moved outside the feature map, so that their samples are zeros.
    is_used = tl.arange(0, PIXELS).to(tl.float32)[None, :] < used[1].to(tl.float32)
    y, x = tl.where(is_used, y, -2.0), tl.where(is_used, x, -2.0)
    places, down, across = locate(y, x, _real(shape[0]), _real(shape[1]), ZEROS + 0.0)
    masked = used[0] * is_masked, used[1]
    factors, inside = tile_at(masks + at + pixel, pixels, masked, (SAMPLES, PIXELS))
    return places, down, across, tl.load(factors, inside, 1.0)


@kernel
def fill_columns(
    columns: tl.tensor,
    table: tl.tensor,
    offsets: tl.tensor,
    masks: tl.tensor,
    geometry: tl.tuple,
    is_masked: tl.int32,
    entries: tl.int32,
    groups: tl.int32,
    depth: tl.int32,
    taps: tl.int32,
    pixels: tl.int32,
    start: tl.int32,
    stop: tl.int32,
    all_slabs: tl.int32,
    run: tl.int32,
) -> None:
    """Fills `columns`, [images, runs, channels, taps, run], for the pixels `start` to `stop`.

    The last run is padded with zeros. If there are several runs, `run` is a multiple of LANES.
    """
    given = offsets, masks, geometry, is_masked, pixels
    slabs, runs = tl.cdiv(depth, CHANNELS), tl.cdiv(stop - start, run)
    blocks = tl.cdiv(runs * run, LANES)
    for item in range(tl.program_id(0), all_slabs * blocks, tl.num_programs(0)):
        left, slab = item % blocks * LANES, item // blocks
        group, channel = slab // slabs, slab % slabs * CHANNELS  # group indexes all images
        pixel, own = start + left, table + slab * entries * ENTRY
        count = tl.minimum(tl.maximum(stop - pixel, 0), LANES)
        matrix = group // groups * runs + left // run
        row = ((matrix * groups + group % groups) * depth + channel) * taps
        target, stored = columns + row * run + left % run, tl.minimum(run - left % run, LANES)
        for first in range(0, taps, SAMPLES):
            at, used = (group * taps + first) * pixels, (tl.minimum(taps - first, SAMPLES), count)
            places, down, across, mask = _load_and_locate(given, at, first, pixel, used, LANES)
            shares = tap_shares(down, across, mask)
            for tap in range(used[0]):
                samples = tl.trans(blend(fetch(own, places, tap, stored), shares, tap))
                line = target + (first + tap) * run
                store_tile(line, taps * run, (depth - channel, stored), samples)


@kernel
def spread_columns(
    by_table: tl.tensor,
    by_offset: tl.tensor,
    by_mask: tl.tensor,
    by_column: tl.tensor,
    table: tl.tensor,
    offsets: tl.tensor,
    masks: tl.tensor,
    geometry: tl.tuple,
    is_masked: tl.int32,
    entries: tl.int32,
    groups: tl.int32,
    depth: tl.int32,
    taps: tl.int32,
    pixels: tl.int32,
    start: tl.int32,
    stop: tl.int32,
    wants_table: tl.int32,
    wants_offset: tl.int32,
    wants_mask: tl.int32,
    all_groups: tl.int32,
    block: tl.int32,
    parts: tl.int32,
    part_stride: tl.int32,
) -> None:
    """Computes the gradients from `by_column`, which is [images, channels, taps, stop - start].

    The last four arguments are the result of `TableGradient.division`.
    """
    given = offsets, masks, geometry, is_masked, pixels
    slabs, run = tl.cdiv(depth, CHANNELS), stop - start
    PIXELS: tl.constexpr = BACKWARD_LANES
    for item in range(tl.program_id(0), all_groups * parts, tl.num_programs(0)):
        group, part = item % all_groups, item // all_groups  # group indexes all images
        for pixel in range(start + part * block, stop, parts * block):
            count = tl.minimum(stop - pixel, block)
            for first in range(0, taps, SAMPLES):
                at, taken = (group * taps + first) * pixels, tl.minimum(taps - first, SAMPLES)
                places, down, across, mask = _load_and_locate(
                    given, at, first, pixel, (taken, count), PIXELS
                )
                shares, dots = tap_shares(down, across, mask), zero_dots()
                for slab in range(slabs):
                    own, channel = (group * slabs + slab) * entries * ENTRY, slab * CHANNELS
                    row, used = (group * depth + channel) * taps + first, (depth - channel, count)
                    for tap in range(taken):
                        source = by_column + (row + tap) * run + (pixel - start)
                        pointers, inside = tile_at(source, taps * run, used, (CHANNELS, PIXELS))
                        grad = tl.trans(tl.load(pointers, inside, 0.0))
                        corners = fetch(table + own, places, tap, count)
                        target = by_table + part * part_stride + own
                        spread(target, places, shares, grad, tap, count * wants_table)
                        dots = add_dots(dots, corners, grad, tap)
                sampled, by_y, by_x = slopes(dots, down, across)
                # Both derivatives are NaN if either coordinate is not finite.
                factor = mask + ((down - down) + (across - across))
                moves, moved = by_offset + 2 * at + pixel, (taken * wants_offset, count)
                store_tile(moves, 2 * pixels, moved, by_y * factor)
                store_tile(moves + pixels, 2 * pixels, moved, by_x * factor)
                store_tile(by_mask + at + pixel, pixels, (taken * wants_mask, count), sampled)
