"""The kernels of RoI align for rotated boxes.

    out[i, j] = sum over the bin's samples and their four taps of weight * input[y, x]

The vector unit computes positions and weights for many rounds at once. Scalar code then moves one
round's taps for a row of bins, and the vector unit weights them. A sample outside the feature map
touches no pixel. `kernels.rotation` defines a round.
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

from ascend_ops.npu.fused.kernels.common import kept_for_scalars, kernel, once_if, uninitialized
from ascend_ops.npu.fused.kernels.pooling import (
    BINS,
    address,
    band_of,
    load_bins,
    new_sum,
    plus,
    sizes_of,
    split_item,
    store_bins,
    strides_of,
    value_of,
)
from ascend_ops.npu.fused.kernels.rotation import (
    ROUNDS,
    load_frame,
    locate,
    rounds_of,
    rows_near_map,
)

_REPEAT = constexpr(64)  # floats that the vector unit takes at once


@kernel
def forward(
    out: tensor,
    out_strides: tl.tuple,
    pyramid: tl.tuple,
    boxes: tensor,
    levels: tensor,
    level_count: tl.int32,
    items: tl.int32,
    sizes: tl.tuple,
    ratio: tl.int32,
    aligned: tl.int32,
    CHANNELS: constexpr,
) -> None:
    sizes, out_strides = sizes_of(sizes), strides_of(out_strides)
    regions = boxes, levels, level_count
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        box, rows, columns, depth = split_item(item, sizes, CHANNELS)
        sound, image, feature_map, frame = load_frame(
            pyramid, regions, box, sizes, (ratio, aligned)
        )
        pixels, strides, height, width = feature_map
        extent = columns[1] - columns[0], depth[1] - depth[0]
        target = address(out, out_strides, box, 0, columns[0], depth[0]), out_strides, extent
        plane = address(pixels, strides, image, 0, 0, depth[0]), strides, height, width, extent
        near = rows_near_map(frame, rows)
        for i in range(rows[0], rows[1]):
            if (i < near[0]) | (i >= near[1]):
                blank = tl.where(sound, 0.0, float("nan"))
                store_bins(target, i, tl.full([BINS, CHANNELS], blank, tl.float32))

        rounds, together = rounds_of(frame)
        for top in range(near[0], near[1], together):
            long_sum = new_sum(tl.zeros([BINS, CHANNELS], tl.float32), IS_LONG=True)
            for done in range(0, rounds, ROUNDS):
                ys, xs, weights = locate(frame, (height, width), top, done, columns[0])
                samples = _places(plane, ys, xs, (0, height), CHANNELS - extent[1])
                count = tl.minimum(rounds - done, ROUNDS).to(tl.int32)
                for i in range(tl.minimum(together, near[1] - top)):
                    total = tl.zeros([BINS, CHANNELS], tl.float32)
                    for round in range(i * count, (i + 1) * count):
                        taps = _fetch(plane, samples, round, CHANNELS)
                        total += _sum_of_taps(_weighed(taps, weights, round))
                    if rounds <= ROUNDS:
                        store_bins(target, top + i, total)
                    for _ in range(once_if(rounds > ROUNDS)):
                        long_sum = plus(long_sum, total)
            if rounds > ROUNDS:
                store_bins(target, top, value_of(long_sum))


@kernel
def backward(
    grad: tensor,
    grad_strides: tl.tuple,
    pyramid: tl.tuple,
    boxes: tensor,
    levels: tensor,
    level_count: tl.int32,
    items: tl.int32,
    sizes: tl.tuple,
    team: tl.int32,
    ratio: tl.int32,
    aligned: tl.int32,
    CHANNELS: constexpr,
) -> None:
    """input[y, x] += weight * grad[i, j], with one atomic addition for a sample's four taps."""
    sizes, grad_strides = sizes_of(sizes), strides_of(grad_strides)
    regions = boxes, levels, level_count
    for item in range(tl.program_id(0) % team, items, team):
        box, rows, columns, depth = split_item(item, sizes, CHANNELS)
        _, image, feature_map, frame = load_frame(pyramid, regions, box, sizes, (ratio, aligned))
        pixels, strides, height, width = feature_map
        extent = columns[1] - columns[0], depth[1] - depth[0]
        grads = address(grad, grad_strides, box, 0, columns[0], depth[0]), grad_strides, extent
        plane = address(pixels, strides, image, 0, 0, depth[0]), strides, height, width, extent
        near, band = rows_near_map(frame, rows), band_of(image, sizes[0], height, team)
        rounds, together = rounds_of(frame)
        for top in range(near[0], tl.where(band[1] > band[0], near[1], 0), together):
            for done in range(0, rounds, ROUNDS):
                ys, xs, weights = locate(frame, (height, width), top, done, columns[0])
                samples = _places(plane, ys, xs, band, 0)
                count = tl.minimum(rounds - done, ROUNDS).to(tl.int32)
                for i in range(tl.minimum(together, near[1] - top)):
                    values = load_bins(grads, top + i, CHANNELS).to(tl.float32)
                    taps = tl.broadcast_to(values[None, :, :], [4, BINS, CHANNELS])
                    for round in range(i * count, (i + 1) * count):
                        _spread(plane, samples, round, band, _weighed(taps, weights, round))


@triton.jit
def _places(plane: tl.tuple, ys: tensor, xs: tensor, band: tl.tuple, excess: tensor) -> tl.tuple:
    """Returns each sample's offset (-1 unless it is plain), row and column, for scalar reads.

    A plain sample has four distinct pixels within the `band` of rows. The image continues for
    `excess` elements after them, so that a transfer needs no mask.
    """
    _, strides, height, width, _ = plane
    last = (height - 2) * strides[1] + (width - 2) * strides[2] - excess
    last = tl.where(last + excess < 2**31, last, -1).to(tl.float32) * (1 - 2.0**-22)
    is_plain = (ys >= band[0] + 0.0) & (ys <= band[1] - 2.0) & (xs <= width - 2.0)
    ys, xs = ys.to(tl.int32), xs.to(tl.int32)
    offsets = ys * strides[1].to(tl.int32) + xs * strides[2].to(tl.int32)
    offsets = tl.where(is_plain & (offsets.to(tl.float32) <= last), offsets, -1)
    return kept_for_scalars(offsets), kept_for_scalars(ys), kept_for_scalars(xs)


@triton.jit
def _weighed(taps: tensor, weights: tensor, round: tensor) -> tensor:
    """Returns the taps times their weights, as [4, BINS, CHANNELS].

    A product broadcasts for free only over rows of _REPEAT floats.
    """
    PARTS: constexpr = taps.shape[2] // _REPEAT
    row = tl.arange(0, 4 * BINS * PARTS) // PARTS
    own = tl.gather(weights, row // BINS * (ROUNDS * BINS) + row % BINS + round * BINS, 0)
    rows = taps.reshape(4 * BINS * PARTS, _REPEAT).to(tl.float32)
    return (rows * own[:, None]).reshape(taps.shape)


@triton.jit
def _sum_of_taps(taps: tensor) -> tensor:
    values = taps.reshape(taps.numel)
    return _sum_of_halves(_sum_of_halves(values)).reshape(BINS, taps.shape[2])


@triton.jit
def _sum_of_halves(values: tensor) -> tensor:
    HALF: constexpr = values.shape[0] // 2
    first = extract_slice(values, (0,), (HALF,), (1,))
    return first + extract_slice(values, (HALF,), (HALF,), (1,))


@triton.jit
def _tap_at(plane: tl.tuple, samples: tl.tuple, lane: tensor, tap: tensor) -> tl.tuple:
    """Returns a tap's row or -1, and its address. At the edge, both taps are the same pixel."""
    first, strides, height, width, _ = plane
    top, left = get_element(samples[1], (lane,)), get_element(samples[2], (lane,))
    y, x = tl.minimum(top + tap // 2, height - 1), tl.minimum(left + tap % 2, width - 1)
    return tl.where(top < 0, -1, y), address(first, strides, 0, y, x, 0)


@triton.jit
def _fetch(plane: tl.tuple, samples: tl.tuple, round: tensor, CHANNELS: constexpr) -> tensor:
    """Loads a round's taps as [4, BINS, CHANNELS]. With `range`, transfers would not overlap."""
    first, strides, _, _, extent = plane
    taps = uninitialized([4, BINS, CHANNELS], first.dtype.element_ty)
    multibuffer(taps, 2)
    channel, others = tl.arange(0, CHANNELS), 0
    for bin in parallel(extent[0]):
        offset = get_element(samples[0], (round * BINS + bin,))
        others |= (offset < 0).to(tl.int32) << bin
        for tap in parallel(tl.where(offset < 0, 0, 4)):
            pixel = first + offset + (tap >> 1) * strides[1] + (tap & 1) * strides[2]
            taps = _with_tap(taps, tap, bin, tl.load(pixel + channel))
    for bin in range(tl.where(others != 0, extent[0], 0)):
        for tap in range(4 * (others >> bin & 1)):
            y, pixel = _tap_at(plane, samples, round * BINS + bin, tap)
            values = tl.load(pixel + channel, channel < tl.where(y < 0, 0, extent[1]), 0)
            taps = _with_tap(taps, tap, bin, values)
    return taps


@triton.jit
def _with_tap(taps: tensor, tap: tensor, bin: tensor, values: tensor) -> tensor:
    return insert_slice(taps, values[None, None, :], (tap, bin, 0), (1, 1, values.numel), (1, 1, 1))


@triton.jit
def _spread(
    plane: tl.tuple, samples: tl.tuple, round: tensor, band: tl.tuple, terms: tensor
) -> None:
    first, strides, _, _, extent = plane
    CHANNELS: constexpr = terms.shape[2]
    channel, step = tl.arange(0, CHANNELS), tl.arange(0, 2)
    for bin in range(extent[0]):
        offset = get_element(samples[0], (round * BINS + bin,))
        if offset >= 0:
            squares = terms.reshape(2, 2, BINS * CHANNELS)
            own = extract_slice(squares, (0, 0, bin * CHANNELS), (2, 2, CHANNELS), (1, 1, 1))
            square = step[:, None, None] * strides[1] + step[None, :, None] * strides[2]
            tl.atomic_add(
                first + offset + square + channel[None, None, :],
                own,
                (channel < extent[1])[None, None, :],
            )
        else:
            for tap in range(4):
                y, pixel = _tap_at(plane, samples, round * BINS + bin, tap)
                if (y >= band[0]) & (y < band[1]):
                    term = extract_slice(terms, (tap, bin, 0), (1, 1, CHANNELS), (1, 1, 1))
                    tl.atomic_add(pixel + channel, term.reshape(CHANNELS), channel < extent[1])
