"""ms_deform_attn's kernels.

    out[query, head] = sum over the samples of weight * bilinear(value[head], location * size - 0.5)

A program takes a block of one head's queries. It locates SAMPLES samples of each at once, and then
fetches and weighs them, one sample of all queries at a time. All tensors are contiguous.
"""

import triton
import triton.language as tl
from triton.language.extra.cann.extension import extract_slice, insert_slice

from ascend_ops.npu.fused import ms_deform_attn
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
    level_shape,
    locate,
    slopes,
    spread,
    store_tile,
    tap_shares,
    zero_dots,
)
from ascend_ops.npu.fused.kernels.common import (
    dense_copy,
    kernel,
    load_unpadded,
    tile_at,
    uninitialized,
)

_MOST_SAMPLES = tl.constexpr(ms_deform_attn.MOST_SAMPLES)


@triton.jit
def _levels_of_samples(shapes: tl.tuple, levels: tl.tensor, points: tl.tensor) -> tl.tuple:
    """Returns the height, width and first table entry of each sample's level, as floats."""
    sample = tl.arange(0, _MOST_SAMPLES).to(tl.float32)
    heights, widths, starts, start = sample, sample, sample, ZEROS + 0
    for level in range(levels):
        height, width = level_shape(shapes, level)
        reached = sample >= (level * points).to(tl.float32)
        heights = tl.where(reached, height.to(tl.float32), heights)
        widths = tl.where(reached, width.to(tl.float32), widths)
        starts = tl.where(reached, start.to(tl.float32), starts)
        start += (height + 1) * (width + 1)
    return heights, widths, starts


@triton.jit
def _from_sample(values: tl.tensor, first: tl.tensor) -> tl.tensor:
    return extract_slice(values, (first,), (SAMPLES,), (1,))[:, None]


@triton.jit
def _load_and_locate(
    locations: tl.tensor,
    weights: tl.tensor,
    stride: tl.tensor,
    used: tl.tuple,
    levels: tl.tuple,
    first: tl.tensor,
    QUERIES: tl.constexpr,
) -> tl.tuple:
    """Returns the results of `locate`, and the weights. `used` counts the queries and samples."""
    doubled = used[0], 2 * used[1]
    pairs = load_unpadded(*tile_at(locations, 2 * stride, doubled, (QUERIES, 2 * SAMPLES)))
    pairs = tl.trans(pairs).reshape(SAMPLES, 2 * QUERIES)
    height, width = _from_sample(levels[0], first), _from_sample(levels[1], first)
    x = extract_slice(pairs, (0, 0), (SAMPLES, QUERIES), (1, 1)) * width - 0.5
    y = extract_slice(pairs, (0, QUERIES), (SAMPLES, QUERIES), (1, 1)) * height - 0.5
    weight = tl.trans(load_unpadded(*tile_at(weights, stride, used, (QUERIES, SAMPLES))))
    places, down, across = locate(y, x, height, width, _from_sample(levels[2], first))
    return places, down, across, weight


@triton.jit
def _as_locations(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Interleaves two [SAMPLES, queries] tiles into [queries, SAMPLES * 2]."""
    pairs = uninitialized([SAMPLES, 2 * BACKWARD_LANES], tl.float32)
    pairs = insert_slice(pairs, x, (0, 0), x.shape, (1, 1))
    pairs = insert_slice(pairs, y, (0, BACKWARD_LANES), y.shape, (1, 1))
    return tl.trans(pairs.reshape(2 * SAMPLES, BACKWARD_LANES))


@kernel
def attend(
    out: tl.tensor,
    table: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    shapes: tl.tuple,
    entries: tl.int32,
    queries: tl.int32,
    heads: tl.int32,
    depth: tl.int32,
    levels: tl.int32,
    points: tl.int32,
    all_slabs: tl.int32,
    block: tl.int32,
) -> None:
    of_samples = _levels_of_samples(shapes, levels, points)
    samples, slabs = levels * points, tl.cdiv(depth, CHANNELS)
    for item in range(tl.program_id(0), all_slabs * tl.cdiv(queries, block), tl.num_programs(0)):
        slab, query = item % all_slabs, item // all_slabs * block
        image, head = slab // slabs // heads, slab // slabs % heads
        row, count = (image * queries + query) * heads + head, tl.minimum(queries - query, block)
        own, channel = table + slab * entries * ENTRY, slab % slabs * CHANNELS
        sums = tl.zeros([LANES, CHANNELS], tl.float32)
        for first in range(0, samples, SAMPLES):
            at, used = row * samples + first, (count, tl.minimum(samples - first, SAMPLES))
            places, down, across, weight = _load_and_locate(
                locations + 2 * at, weights + at, heads * samples, used, of_samples, first, LANES
            )
            shares = tap_shares(down, across, weight)
            for sample in range(used[1]):
                sums += blend(fetch(own, places, sample, count), shares, sample)
        target = out + row * depth + channel
        store_tile(target, heads * depth, (count, depth - channel), dense_copy(sums))


@kernel
def attend_backward(
    by_table: tl.tensor,
    by_location: tl.tensor,
    by_weight: tl.tensor,
    grads: tl.tensor,
    table: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    shapes: tl.tuple,
    entries: tl.int32,
    queries: tl.int32,
    heads: tl.int32,
    depth: tl.int32,
    levels: tl.int32,
    points: tl.int32,
    all_heads: tl.int32,
    block: tl.int32,
    parts: tl.int32,
    part_stride: tl.int32,
) -> None:
    """The last four arguments are the result of `TableGradient.division`."""
    of_samples = _levels_of_samples(shapes, levels, points)
    samples, slabs = levels * points, tl.cdiv(depth, CHANNELS)
    stride = heads * samples
    QUERIES: tl.constexpr = BACKWARD_LANES
    for item in range(tl.program_id(0), all_heads * parts, tl.num_programs(0)):
        head, part = item % all_heads, item // all_heads  # head indexes all images
        for query in range(part * block, queries, parts * block):
            row = (head // heads * queries + query) * heads + head % heads
            count = tl.minimum(queries - query, block)
            for first in range(0, samples, SAMPLES):
                at, used = row * samples + first, (count, tl.minimum(samples - first, SAMPLES))
                places, down, across, weight = _load_and_locate(
                    locations + 2 * at, weights + at, stride, used, of_samples, first, QUERIES
                )
                shares, dots = tap_shares(down, across, weight), zero_dots()
                for slab in range(slabs):
                    own, channel = (head * slabs + slab) * entries * ENTRY, slab * CHANNELS
                    source, inner = grads + row * depth + channel, (count, depth - channel)
                    pointers, inside = tile_at(source, heads * depth, inner, (QUERIES, CHANNELS))
                    grad = tl.load(pointers, inside, 0).to(tl.float32)
                    for sample in range(used[1]):
                        taps = fetch(table + own, places, sample, count)
                        target = by_table + part * part_stride + own
                        spread(target, places, shares, grad, sample, count)
                        dots = add_dots(dots, taps, grad, sample)
                sampled, by_y, by_x = slopes(dots, down, across)
                by_x *= weight * _from_sample(of_samples[1], first)
                by_y *= weight * _from_sample(of_samples[0], first)
                pairs = _as_locations(by_x, by_y)
                store_tile(by_location + 2 * at, 2 * stride, (count, 2 * used[1]), pairs)
                store_tile(by_weight + at, stride, used, tl.trans(sampled))
