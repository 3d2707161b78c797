"""Finds each point's cell, finds the runs of the sorted cells, and copies each run to a voxel.

A key holds x, y and z in separate bit fields. A point outside the grid has the key `bound`.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra.cann.extension import get_element, insert_slice, parallel

from ascend_ops.npu.fused.kernels.common import (
    kept_for_scalars,
    kernel,
    load_unpadded,
    uninitialized,
)
from ascend_ops.npu.fused.kernels.key_runs import is_below, keys_of, rest_of_run, sortable
from ascend_ops.npu.voxelize import TABLE_HEAD

_HEAD = constexpr(TABLE_HEAD)


@kernel
def locate(
    out: tensor,
    points: tensor,
    table: tensor,
    table_size: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    gives_keys: tl.int32,
    y_shift: tl.int32,
    z_shift: tl.int32,
    bound: tl.int32,
    TILE: constexpr,
    COLUMNS: constexpr,
    EDGES: constexpr,
) -> None:
    """Fills int32 `out` with [P] sortable keys, or with [P, 3] cells."""
    lanes, words, each = tl.arange(0, TILE), tl.arange(0, TILE * COLUMNS), tl.arange(0, EDGES)
    edges = load_unpadded(table + _HEAD + each, each < table_size - _HEAD)
    for first in range(tl.program_id(0) * TILE, rows, tl.num_programs(0) * TILE):
        count = tl.minimum(rows - first, TILE)
        tile = load_unpadded(
            points + tl.cast(first, tl.int64) * columns + words, words < count * columns
        )
        starts = tl.minimum(lanes, count - 1) * columns
        z, z_inside = _cell_along(tl.gather(tile, starts + 2, 0), table, edges)
        y, y_inside = _cell_along(tl.gather(tile, starts + 1, 0), table + 1, edges)
        x, x_inside = _cell_along(tl.gather(tile, starts, 0), table + 2, edges)
        is_inside = z_inside * y_inside * x_inside
        if gives_keys:
            keys = (x + y * (1 << y_shift) + z * (1 << z_shift) - bound) * is_inside + bound
            tl.store(out + first + lanes, sortable(keys).to(tl.int32, bitcast=True), lanes < count)
        else:
            _store_cells(out, first, count, (z, y, x), is_inside)


@triton.jit
def _cell_along(values: tensor, head: tensor, edges: tensor) -> tl.tuple:
    """Returns the cell indices, and 1 for those in the grid. `head` points into `grid_table`."""
    low, reciprocal = tl.load(head), tl.load(head + 3)
    side = tl.load(head + 12).to(tl.int32, bitcast=True)
    offset = tl.load(head + 15).to(tl.int32, bitcast=True)
    nearest = ((values - low) * reciprocal + 0.5).to(tl.int32)
    # NaN or a huge value may be clamped to either end of the grid: `is_inside` rejects it.
    nearest = tl.minimum(tl.maximum(nearest, 0), side)
    is_before = tl.where(values < tl.gather(edges, nearest + offset, 0), 1.0, 0.0)
    is_inside = tl.where((values >= tl.load(head + 6)) & (values < tl.load(head + 9)), 1.0, 0.0)
    return nearest - is_before.to(tl.int32), is_inside.to(tl.int32)


@triton.jit
def _store_cells(out: tensor, first: tensor, count: tensor, zyx: tl.tuple, kept: tensor) -> None:
    """Stores the cells as rows of three, with -1 where `kept` is 0."""
    TILE: constexpr = kept.shape[0]
    planes = uninitialized([3 * TILE], tl.float32)
    for axis in tl.static_range(3):
        plane = ((zyx[axis] + 1) * kept - 1).to(tl.float32)
        planes = insert_slice(planes, plane, (axis * TILE,), (TILE,), (1,))
    words = tl.arange(0, 3 * TILE)
    thirds = (words * 21846) >> 16  # words // 3, exact below 2^15
    cells = tl.gather(planes, (words - 3 * thirds) * TILE + thirds, 0).to(tl.int32)
    tl.store(out + 3 * first + words, cells, words < 3 * count)


@kernel
def mark_runs(
    firsts: tensor,
    cells: tensor,
    counts: tensor,
    runs_by_core: tensor,
    keys: tensor,
    order: tensor,
    rows: tl.int32,
    max_points: tl.int32,
    y_shift: tl.int32,
    z_shift: tl.int32,
    bound: tl.int32,
    TILE: constexpr,
) -> None:
    """Stores the voxel's first point, cell and count at each sorted key that begins a run.

    The other keys get P and the padding values. `order` is int64, read as two words. `max_points`
    is at most TILE.
    """
    lanes, words = tl.arange(0, TILE), tl.arange(0, 2 * TILE)
    runs = 0
    for first in range(tl.program_id(0) * TILE, rows, tl.num_programs(0) * TILE):
        # The window starts one key early, if there is one. The padding matches no voxel's key.
        lead, count = tl.minimum(first, 1), tl.minimum(rows - first, TILE)
        places = first - lead + words
        window = tl.load(keys + places, places < rows, other=3e38)
        own = keys_of(tl.gather(window, lanes + lead, 0))
        before = keys_of(tl.gather(window, tl.maximum(lanes + (lead - 1), 0), 0))
        begins = tl.maximum(is_below(before, own), is_below(lanes + first, 1))
        begins *= is_below(own, bound)
        runs += tl.sum(begins.to(tl.float32)).to(tl.int32)

        pairs = load_unpadded(order + 2 * first + words, words < 2 * count)
        sources = tl.gather(pairs, 2 * lanes, 0).to(tl.int32, bitcast=True)
        tl.store(firsts + first + lanes, sortable((sources - rows) * begins + rows), lanes < count)
        lengths = rest_of_run(window, own, lanes + lead, max_points)
        tl.store(counts + first + lanes, lengths * begins, lanes < count)
        z, zy = own >> z_shift, own >> y_shift
        zyx = z, zy - z * (1 << (z_shift - y_shift)), own - zy * (1 << y_shift)
        _store_cells(cells, first, count, zyx, begins)
    tl.store(runs_by_core + tl.program_id(0), runs)


@kernel
def fill_voxels(
    voxels: tensor,
    points: tensor,
    starts: tensor,
    counts: tensor,
    rows: tl.int32,
    columns: tl.int32,
    size: tl.int32,
    TILE: constexpr,
    WIDTH: constexpr,
) -> None:
    """Copies each run of the sorted `points` to a voxel of `size` floats.

    One transfer fetches WIDTH floats, so `points` has WIDTH extra floats at its end. `starts` is
    int64.
    """
    lanes, across = tl.arange(0, TILE), tl.arange(0, WIDTH)
    for first in range(tl.program_id(0) * TILE, rows, tl.num_programs(0) * TILE):
        count = tl.minimum(rows - first, TILE)
        sources = load_unpadded(starts + first + lanes, lanes < count).to(tl.int32)
        lengths = tl.load(counts + first + lanes, lanes < count, other=0)
        filled = (lengths * columns).to(tl.float32)
        longest = tl.max(filled).to(tl.int32)
        targets = voxels + tl.cast(first, tl.int64) * size + lanes[:, None] * size + across[None, :]
        for column in range(0, size, WIDTH):
            tile = uninitialized([TILE, WIDTH], tl.float32)
            wanted = kept_for_scalars(sources | ((lengths * columns - (column + 1)) >> 31))
            for lane in parallel(count * (longest > column).to(tl.int32)):
                source = get_element(wanted, (lane,))
                if source >= 0:
                    row = tl.load(points + source.to(tl.int64) * columns + column + across)
                    tile = insert_slice(tile, row[None, :], (lane, 0), (1, WIDTH), (1, 1))
            is_filled = (across + column).to(tl.float32)[None, :] < filled[:, None]
            is_stored = (lanes < count)[:, None] & (across < size - column)[None, :]
            tl.store(targets + column, tl.where(is_filled, tile, 0.0), is_stored)
