"""Finds the sites under the taps of sorted targets, by bisection in a window of the sorted sites.

The chip has no int64 vectors, so a key has two halves: the plane, which combines the batch and z,
and the cell in that plane. A list of sites is int32 [6, N]: both halves, then batch, z, y and x.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused import sparse_conv3d
from ascend_ops.npu.fused.kernels.common import integers_of, kernel, load_unpadded
from ascend_ops.npu.fused.kernels.key_runs import (
    clamped,
    gathered,
    is_below,
    keys_of,
    sortable,
    within,
)

_FAR = constexpr(sparse_conv3d.FAR)  # the plane of a site off the grid


@triton.jit
def _bits(keys: tensor) -> tensor:
    return sortable(keys).to(tl.int32, bitcast=True)


@triton.jit
def _key(batch: tensor, z: tensor, y: tensor, x: tensor, grid: tl.tuple) -> tl.tuple:
    """Returns the plane, the cell, and a flag that is 1 where batch, z and y are on the grid."""
    samples, depth, height, width = grid
    on_grid = within(batch, samples) * within(z, depth) * within(y, height)
    return batch * on_grid * depth + z * on_grid, y * on_grid * width + x, on_grid


@triton.jit
def load_sites(sites: tensor, used: tensor, TILE: constexpr) -> tl.tuple:
    """Returns the batch, z, y and x of `used` sites. The other lanes repeat the last site."""
    words, places = tl.arange(0, 4 * TILE), tl.minimum(tl.arange(0, TILE), used - 1) * 4
    tile = clamped(load_unpadded(sites + words, words < used * 4), -_FAR, _FAR)
    return [gathered(tile, places + axis) for axis in (0, 1, 2, 3)]


@kernel
def list_sites(
    listed: tensor, sites: tensor, rows: tl.int32, shape: tl.tuple, TILE: constexpr
) -> None:
    lanes, grid = tl.arange(0, TILE), integers_of(shape)
    for first in range(tl.program_id(0) * TILE, rows, tl.num_programs(0) * TILE):
        used = tl.minimum(rows - first, TILE)
        batch, z, y, x = load_sites(sites + first * 4, used, TILE)
        plane, cell, on_grid = _key(batch, z, y, x, grid)
        on_grid *= within(x, grid[3])
        fields = _bits((plane - _FAR) * on_grid + _FAR), _bits(cell * on_grid), batch, z, y, x
        for field in tl.static_range(6):
            tl.store(listed + field * rows + first + lanes, fields[field], lanes < used)


@triton.jit
def _is_before(plane: tensor, cell: tensor, other_plane: tensor, other_cell: tensor) -> tensor:
    """Returns -1 where the first key is below the other key, and 0 elsewhere."""
    return (plane - other_plane + ((cell - other_cell) >> 31)) >> 31


@triton.jit
def _extremes(plane: tensor, cell: tensor, on_grid: tensor) -> tl.tuple:
    """Returns the lowest and highest keys that are on the grid. The chip reduces only floats."""
    low = keys_of(tl.min(sortable((plane - _FAR) * on_grid + _FAR)))
    high = keys_of(tl.max(sortable(plane)))
    cell = clamped(cell, 0, _FAR)
    is_low, is_high = on_grid * is_below(plane, low + 1), on_grid * is_below(high - 1, plane)
    low_cell = keys_of(tl.min(sortable((cell - _FAR) * is_low + _FAR)))
    return low, low_cell, high, keys_of(tl.max(sortable(cell * is_high)))


@triton.jit
def _sites_before(sites: tensor, rows: tensor, plane: tensor, cell: tensor) -> tensor:
    plane, cell, low, high = _bits(plane), _bits(cell), rows * 0, rows
    while low < high:
        middle = (low + high) >> 1
        is_before = _is_before(tl.load(sites + middle), tl.load(sites + rows + middle), plane, cell)
        low, high = tl.where(is_before < 0, middle + 1, low), tl.where(is_before < 0, high, middle)
    return low


@triton.jit
def _advanced(
    places: tensor, most: tensor, window: tl.tuple, plane: tensor, cell: tensor
) -> tensor:
    """Advances each index in `places` past up to `most` window keys that are below its key."""
    planes, cells, last = window
    while most > 0:
        step = (most + 1) >> 1
        probe = tl.minimum(places + (step - 1), last)
        before = _is_before(gathered(planes, probe), gathered(cells, probe), plane, cell)
        places, most = places + before * -step, most - step
    return tl.minimum(places, last)


@kernel
def find_neighbours(
    found: tensor,
    sites: tensor,
    order: tensor,
    targets: tensor,
    rows: tl.int32,
    count: tl.int32,
    shape: tl.tuple,
    geometry: tl.tuple,
    TILE: constexpr,
    WINDOW: constexpr,
) -> None:
    """Writes each neighbour's row, from `order`, plus 1 into the zeroed `found` [taps, count].

    `geometry` is the kernel's size, the stride, the padding and the dilation, for z, y and x each.
    The taps along x share one search, since their sites are next to each other in the order.
    """
    lanes, slots, grid = tl.arange(0, TILE), tl.arange(0, WINDOW), integers_of(shape)
    kz, ky, kx, sz, sy, sx, pz, py, px, dz, dy, dx = integers_of(geometry)
    for item in range(tl.program_id(0), tl.cdiv(count, TILE) * kz * ky, tl.num_programs(0)):
        first, line = item // (kz * ky) * TILE, item % (kz * ky)
        own, is_used = targets + 2 * count + first + lanes, lanes < count - first
        batch = tl.load(own, is_used, -1)
        z = _moved(load_unpadded(own + count, is_used), sz, line // ky * dz - pz)
        y = _moved(load_unpadded(own + 2 * count, is_used), sy, line % ky * dy - py)
        x = _moved(load_unpadded(own + 3 * count, is_used), sx, -px)
        plane, cell, on_grid = _key(batch, z, y, x, grid)
        low, low_cell, high, high_cell = _extremes(plane, cell, on_grid)
        start = _sites_before(sites, rows, low, low_cell)
        end = _sites_before(sites, rows, high, high_cell + (kx - 1) * dx + 1)
        plane, cell = _bits(plane), _bits(cell)
        for left in range(start, end, WINDOW):
            size = tl.minimum(end - left, WINDOW)
            planes = load_unpadded(sites + left + slots, slots < size)
            cells = load_unpadded(sites + rows + left + slots, slots < size)
            names = load_unpadded(order + left + slots, slots < size)
            places = x * 0
            for tap in range(kx):
                wanted, most = cell + tap * dx, tl.where(tap == 0, size - 1, dx)
                places = _advanced(places, most, (planes, cells, size - 1), plane, wanted)
                differs = (gathered(planes, places) - plane) | (gathered(cells, places) - wanted)
                is_there = within(x + tap * dx, grid[3]) * on_grid * within(differs, 1)
                out = found + (line * kx + tap) * count + first + lanes
                tl.atomic_max(out, (gathered(names, places) + 1) * is_there, is_used)


@triton.jit
def _moved(places: tensor, stride: tensor, offset: tensor) -> tensor:
    return clamped(places, -(_FAR // stride), _FAR // stride) * stride + offset
