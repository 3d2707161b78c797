"""ms_deform_attn's kernels. A program holds a block of one head's queries, a sample at a time.

All tensors are contiguous. Each tap is one transfer of a cell's channels. One that is off the map
reads a cell on it, and is then replaced by 0, since a mask that depends on data guards no address.
"""

import triton
import triton.language as tl

from ascend_ops.npu.fused.kernels.common import kernel, load_strided, revealed, store_strided
from ascend_ops.npu.fused.kernels.pooling import clamp

QUERIES = tl.constexpr(32)
CHANNELS = tl.constexpr(32)


@triton.jit
def _split_item(item, queries, heads):
    """The image, the head, the first of its rows in [N * queries * heads], and their count."""
    head, item = item % heads, item // heads
    query, image = item % tl.cdiv(queries, QUERIES) * QUERIES, item // tl.cdiv(queries, QUERIES)
    image = image.to(tl.int64)
    return image, head, (image * queries + query) * heads + head, tl.minimum(queries - query, QUERIES)


@triton.jit
def _level_shape(shapes, level):
    height, width = shapes[0], shapes[1]
    for other in tl.static_range(1, len(shapes) // 2):
        height = tl.where(level == other, shapes[2 * other], height)
        width = tl.where(level == other, shapes[2 * other + 1], width)
    return revealed(height).to(tl.int32), revealed(width).to(tl.int32)


@triton.jit
def _axis(location, size):
    """The cell before a location, as a float, and the weights of that cell and the next."""
    size = size.to(tl.float32)
    position = location * size - 0.5
    near = clamp(position, -2.0, size)
    whole = near.to(tl.int32).to(tl.float32)
    below = tl.where(whole > near, whole - 1, whole)
    fraction = (near - below) + (position - position)  # NaN unless the position is finite
    return below, (1 - fraction, fraction), size


@triton.jit
def _tap(rows, columns, TAP: tl.constexpr):
    """The tap's cell, or -1 off the map, as a float; and its weight."""
    row, column = rows[0] + TAP // 2, columns[0] + TAP % 2
    on_map = (row >= 0) & (row < rows[2]) & (column >= 0) & (column < columns[2])
    return tl.where(on_map, row * columns[2] + column, -1.0), rows[1][TAP // 2] * columns[1][TAP % 2]


@triton.jit
def _load_samples(locations, weights, first, apart, count, height, width):
    lane = tl.arange(0, QUERIES)
    x = load_strided(locations + 2 * first + lane * (2 * apart), lane < count)
    y = load_strided(locations + 2 * first + 1 + lane * (2 * apart), lane < count)
    weight = load_strided(weights + first + lane * apart, lane < count)
    return _axis(y, height), _axis(x, width), weight


@triton.jit
def _load_cells(map, cells, stride, channels):
    """[QUERIES, CHANNELS] in float32."""
    offsets = tl.where(cells >= 0, cells, 0.0).to(tl.int32) * stride
    channel = tl.arange(0, CHANNELS)[None, :]
    values = tl.load(map + offsets[:, None] + channel, mask=channel < channels, other=0.0)
    return tl.where(cells[:, None] >= 0, values.to(tl.float32), 0.0)


@triton.jit
def _block(first, stride, count, channels):
    """The pointers and the mask of [QUERIES, CHANNELS]."""
    lane, channel = tl.arange(0, QUERIES)[:, None], tl.arange(0, CHANNELS)[None, :]
    return first + lane * stride + channel, (lane < count) & (channel < channels)


@kernel
def forward(
    out, value, locations, weights, shapes: tl.tuple,
    items, cells, queries, heads, depth, levels, points,
):  # fmt: skip
    stride, apart = heads * depth, heads * levels * points
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        image, head, row, count = _split_item(item, queries, heads)
        for c in range(0, depth, CHANNELS):
            sums, start = tl.zeros([QUERIES, CHANNELS], tl.float32), image * cells
            for level in range(levels):
                height, width = _level_shape(shapes, level)
                map = value + start * stride + head * depth + c
                for point in range(points):
                    first = (row * levels + level) * points + point
                    rows, columns, weight = _load_samples(
                        locations, weights, first, apart, count, height, width
                    )
                    sample = tl.zeros([QUERIES, CHANNELS], tl.float32)
                    for tap in tl.static_range(4):
                        cell, share = _tap(rows, columns, tap)
                        values = _load_cells(map, cell, stride, depth - c)
                        sample += values * (weight * share)[:, None]
                    sums += sample
                start += height * width
            pointers, inside = _block(out + row * depth + c, stride, count, depth - c)
            # Stored as they are, the sums would first be copied element by element.
            tl.store(pointers, sums * tl.minimum(items, 1).to(tl.float32), mask=inside)


@kernel
def backward(
    by_value, by_location, by_weight, grad, value, locations, weights, shapes: tl.tuple,
    items, cells, queries, heads, depth, levels, points,
):  # fmt: skip
    """The gradients are float32. It adds to `by_value` atomically."""
    stride, apart = heads * depth, heads * levels * points
    lane = tl.arange(0, QUERIES)
    for item in range(tl.program_id(0), items, tl.num_programs(0)):
        image, head, row, count = _split_item(item, queries, heads)
        grads, start = grad + row * depth, image * cells
        for level in range(levels):
            height, width = _level_shape(shapes, level)
            map = start * stride + head * depth
            for point in range(points):
                first = (row * levels + level) * points + point
                rows, columns, weight = _load_samples(
                    locations, weights, first, apart, count, height, width
                )
                a, b, c, d = _products(value + map, grads, rows, columns, stride, count, depth)
                up, down, left, right = rows[1][0], rows[1][1], columns[1][0], columns[1][1]
                sample = a * (up * left) + b * (up * right) + c * (down * left) + d * (down * right)
                slope_x = ((b - a) * up + (d - c) * down) * weight * columns[2]
                slope_y = ((c - a) * left + (d - b) * right) * weight * rows[2]
                store_strided(by_weight + first + lane * apart, sample, lane < count)
                store_strided(by_location + 2 * first + lane * (2 * apart), slope_x, lane < count)
                store_strided(by_location + 2 * first + 1 + lane * (2 * apart), slope_y, lane < count)
                for query in range(count):
                    at = first + query * apart
                    _spread(
                        by_value + map, grads + query * stride, locations + 2 * at,
                        tl.load(weights + at), height, width, stride, depth,
                    )  # fmt: skip
            start += height * width


@triton.jit
def _products(map, grads, rows, columns, stride, count, depth):
    """For each tap, [QUERIES]: the sum over the channels of its value times the gradient."""
    zeros = tl.zeros([QUERIES], tl.float32)
    a, b, c, d = zeros, zeros, zeros, zeros
    for first in range(0, depth, CHANNELS):
        part, rest = map + first, depth - first
        pointers, inside = _block(grads + first, stride, count, rest)
        grad = tl.load(pointers, mask=inside, other=0.0).to(tl.float32)
        a += tl.sum(_load_cells(part, _tap(rows, columns, 0)[0], stride, rest) * grad, 1)
        b += tl.sum(_load_cells(part, _tap(rows, columns, 1)[0], stride, rest) * grad, 1)
        c += tl.sum(_load_cells(part, _tap(rows, columns, 2)[0], stride, rest) * grad, 1)
        d += tl.sum(_load_cells(part, _tap(rows, columns, 3)[0], stride, rest) * grad, 1)
    return a, b, c, d


@triton.jit
def _spread(map, grads, location, weight, height, width, stride, depth):
    """One sample's share of the map's gradient. The addresses of one atomic must be distinct."""
    rows, columns = _axis(tl.load(location + 1), height), _axis(tl.load(location), width)
    channel = tl.arange(0, CHANNELS)
    for first in range(0, depth, CHANNELS):
        inside = channel < depth - first
        grad = tl.load(grads + first + channel, mask=inside, other=0.0).to(tl.float32)
        for tap in tl.static_range(4):
            cell, share = _tap(rows, columns, tap)
            if cell >= 0:
                target = map + cell.to(tl.int32) * stride + first + channel
                tl.atomic_add(target, grad * (weight * share), mask=inside)
