"""Lists the cells that a strided layer's sites reach, and the entries of a table's reverse.

A cell's key has two halves, each of two bit fields: the batch with z, and y with x.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ascend_ops.npu.fused import sparse_conv3d
from ascend_ops.npu.fused.kernels.common import integers_of, kernel, load_unpadded
from ascend_ops.npu.fused.kernels.key_runs import clamped, is_below, keys_of, sortable, within
from ascend_ops.npu.fused.kernels.sparse_neighbours import load_sites

_FAR = constexpr(sparse_conv3d.FAR)  # the plane of a cell that no site reaches


@triton.jit
def _quotients(values: tensor, divisor: tensor) -> tensor:
    """Exact for values from 0 to 2^20. The A2 would divide integers on its scalar unit."""
    return ((values.to(tl.float32) + 0.5) * (1.0 / divisor.to(tl.float32))).to(tl.int32)


@triton.jit
def _reached(places: tensor, column: tensor, reach: tl.tuple) -> tensor:
    """Returns the coordinates that one column of taps leads to, or -1. See `_Reach`."""
    scale, offset, step, divisor, taps, period, side, _ = reach
    found = places * 0 - 1
    for tap in range(column * period, tl.minimum(column * period + period, taps)):
        start = places * scale + (offset + tap * step)
        target = _quotients(tl.maximum(start, 0), divisor)
        found += (target + 1) * within(start - target * divisor, 1) * is_below(target, side)
    return found


@kernel
def list_reached(
    keys: tensor,
    sites: tensor,
    rows: tl.int32,
    z_shift: tl.int32,
    x_shift: tl.int32,
    shape: tl.tuple,
    along_z: tl.tuple,
    along_y: tl.tuple,
    along_x: tl.tuple,
    TILE: constexpr,
) -> None:
    """Fills `keys` [2, columns of z, y and x, rows] with both halves, as sortable floats."""
    lanes = tl.arange(0, TILE)
    samples, depth, height, width = integers_of(shape)
    of_z, of_y, of_x = integers_of(along_z), integers_of(along_y), integers_of(along_x)
    count = of_z[7] * of_y[7] * of_x[7] * rows
    for item in range(tl.program_id(0), tl.cdiv(rows, TILE) * of_z[7], tl.num_programs(0)):
        first, i = item // of_z[7] * TILE, item % of_z[7]
        used = tl.minimum(rows - first, TILE)
        batch, z, y, x = load_sites(sites + first * 4, used, TILE)
        on_grid = within(batch, samples) * within(z, depth) * within(y, height) * within(x, width)
        y, x = y * on_grid, x * on_grid
        to_z = _reached(z * on_grid, i, of_z)
        plane = (batch * on_grid * (1 << z_shift) + to_z - _FAR) * on_grid
        for j in range(of_y[7]):
            to_y = _reached(y, j, of_y)
            for k in range(of_x[7]):
                to_x = _reached(x, k, of_x)
                lands = 1 + ((to_z | to_y | to_x) >> 31)
                out = keys + ((i * of_y[7] + j) * of_x[7] + k) * rows + first + lanes
                tl.store(out, sortable(plane * lands + _FAR), lanes < used)
                tl.store(
                    out + count, sortable((to_y * (1 << x_shift) + to_x) * lands), lanes < used
                )


@kernel
def mark_distinct(
    is_spare: tensor,
    cells: tensor,
    found_by_core: tensor,
    keys: tensor,
    count: tl.int32,
    z_shift: tl.int32,
    x_shift: tl.int32,
    TILE: constexpr,
) -> None:
    """Unpacks the sorted `keys` [2, count] into `cells` [4, count], and counts the distinct ones.

    `is_spare` gets 0.0 at the first of each, and 1.0 elsewhere.
    """
    lanes, found = tl.arange(0, TILE), 0
    for first in range(tl.program_id(0) * (TILE - 1), count, tl.num_programs(0) * (TILE - 1)):
        # The window starts one key early, if there is one.
        lead, used = tl.minimum(first, 1), tl.minimum(count - first, TILE - 1)
        window = keys + first - lead + lanes
        planes = load_unpadded(window, lanes < used + lead)
        spots = load_unpadded(window + count, lanes < used + lead)
        own = tl.minimum(lanes, used - 1) + lead
        before = tl.maximum(own - 1, 0)
        plane, spot = keys_of(tl.gather(planes, own, 0)), keys_of(tl.gather(spots, own, 0))
        differs = plane - keys_of(tl.gather(planes, before, 0))
        differs |= spot - keys_of(tl.gather(spots, before, 0))
        begins = 1 - within(differs, 1) * (own - before)
        begins = (begins * is_below(plane, _FAR) * is_below(lanes, used)).to(tl.float32)
        found += tl.sum(begins).to(tl.int32)
        tl.store(is_spare + first + lanes, 1.0 - begins, lanes < used)
        batch, y = plane >> z_shift, spot >> x_shift
        fields = batch, plane - batch * (1 << z_shift), y, spot - y * (1 << x_shift)
        for field in tl.static_range(4):
            tl.store(cells + field * count + first + lanes, fields[field], lanes < used)
    tl.store(found_by_core + tl.program_id(0), found)


@kernel
def list_entries(
    places: tensor,
    targets: tensor,
    table: tensor,
    count: tl.int32,
    taps: tl.int32,
    rows: tl.int32,
    TILE: constexpr,
) -> None:
    """For each entry of `table` [count, taps], its place in the reverse, and its target plus 1.

    An absent site gives 0, at a place that few others share. `taps` is at most TILE.
    """
    lanes, step = tl.arange(0, TILE), TILE // taps
    target = _quotients(lanes, taps)
    tap = lanes - target * taps
    for first in range(tl.program_id(0) * step, count, tl.num_programs(0) * step):
        entries, is_used = first * taps + lanes, lanes < tl.minimum(count - first, step) * taps
        named = clamped(load_unpadded(table + entries, is_used), -1, rows)
        is_named, spare = within(named, rows), tl.minimum(entries, rows * taps - 1)
        tl.store(places + entries, (named * taps + tap - spare) * is_named + spare, is_used)
        tl.store(targets + entries, (target + (first + 1)) * is_named, is_used)
