"""The fused routes of sparse_conv3d's sites, tables and products. aclnn multiplies the matrices."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.meta.sparse_conv3d import SITE_DTYPES, batch_limit
from ascend_ops.npu.fused.launch import (
    SCRATCH_BYTES,
    core_count,
    fused_route,
    launch,
    unspecialized,
)
from ascend_ops.npu.sparse_columns import Columns, fill_product, fill_weight_grad
from ascend_ops.npu.sparse_conv3d import Triple, tap_period
from ascend_ops.sparse_conv3d import (
    SPARSE_NEIGHBOURS,
    SPARSE_PRODUCT,
    SPARSE_REVERSE,
    SPARSE_SITES,
    SPARSE_WEIGHT_GRAD,
)

FAR = 2**29  # coordinates are clamped to this, so that their sums and differences fit int32
_TILE, _WINDOW = 1024, 2048
_ENTRIES = 4096  # entries of a table that a program reverses at once
_MOST_DIVIDED = 2**20  # up to here, the kernels divide exactly
_TILE_WORDS = 2**14  # words of the column matrix that a program fills at once
LANE_BITS = 10  # for an entry of such a tile. A site's number has the rest of 32 bits.
_MOST_GATHERED = 2 ** (32 - LANE_BITS)


class _Reach(NamedTuple):
    """Along one axis, a tap leads from `place` to (place * scale + offset + tap * step) / divisor.

    The quotient must be whole and under `side`. The taps go in `columns` of `period` each.
    """

    scale: int
    offset: int
    step: int
    divisor: int
    taps: int
    period: int
    side: int
    columns: int


def _reaches(output_shape: Triple, window: tuple[Triple, ...], transposed: bool) -> list[_Reach]:
    def along(side: int, taps: int, stride: int, padding: int, dilation: int) -> _Reach:
        if transposed:
            return _Reach(stride, -padding, dilation, 1, taps, 1, side, taps)
        period = tap_period(taps, stride, dilation)
        return _Reach(1, padding, -dilation, stride, taps, period, side, -(-taps // period))

    return [along(*axis) for axis in zip(output_shape, *window, strict=True)]


def _field_widths(output_shape: Triple) -> tuple[int, int]:
    """Returns the bits that z and x take in a key."""
    return (output_shape[0] - 1).bit_length(), (output_shape[2] - 1).bit_length()


def _declines_sites(
    sites: Tensor,
    spatial_shape: Triple,
    batch_size: int | None,
    output_shape: Triple,
    kernel_size: Triple,
    stride: Triple,
    padding: Triple,
    dilation: Triple,
    transposed: bool,
) -> str | None:
    reaches = _reaches(output_shape, (kernel_size, stride, padding, dilation), transposed)
    if len(sites) < 2:
        return "it sorts two sites or more"
    if len(sites) * math.prod(reach.columns for reach in reaches) * 64 > SCRATCH_BYTES:
        return f"its lists would be over {SCRATCH_BYTES} bytes"
    z_bits, x_bits = _field_widths(output_shape)
    if max(batch_limit(batch_size) << z_bits, output_shape[1] << x_bits) > FAR:
        return f"it takes at most {FAR} planes, and cells in a plane"
    for size, reach in zip(spatial_shape, reaches, strict=True):
        if size * reach.scale + abs(reach.offset) + reach.taps * abs(reach.step) > _MOST_DIVIDED:
            return (
                f"it takes axes of at most {_MOST_DIVIDED} cells, with the padding and the window"
            )
    return None


@fused_route(SPARSE_SITES, dtypes=SITE_DTYPES, declines=_declines_sites)
def _sites(
    out: Tensor,
    sites: Tensor,
    spatial_shape: Triple,
    batch_size: int | None,
    output_shape: Triple,
    kernel_size: Triple,
    stride: Triple,
    padding: Triple,
    dilation: Triple,
    transposed: bool,
) -> None:
    from ascend_ops.npu.fused.kernels.sparse_sites import list_reached, mark_distinct

    sites, shifts = _dense_int32(sites), _field_widths(output_shape)
    reaches = _reaches(output_shape, (kernel_size, stride, padding, dilation), transposed)
    count = len(sites) * math.prod(reach.columns for reach in reaches)
    keys = sites.new_empty(2, count, dtype=torch.float32)
    launch(
        list_reached,
        math.ceil(len(sites) / _TILE) * reaches[0].columns,
        *(keys, sites, len(sites), *shifts),
        *map(unspecialized, [[batch_limit(batch_size), *spatial_shape], *reaches]),
        TILE=_TILE,
    )
    keys = keys.index_select(1, _order_by(*keys))
    programs = min(math.ceil(count / _TILE), core_count(sites.device))
    is_spare, cells, counts = (
        keys.new_empty(count),
        sites.new_empty(4, count),
        sites.new_empty(programs),
    )
    launch(mark_distinct, programs, is_spare, cells, counts, keys, count, *shifts, TILE=_TILE)
    firsts = is_spare.sort(stable=True).indices
    if found := int(counts.sum(dtype=torch.int32)):
        out.resize_(found, 4).copy_(cells.index_select(1, firsts[:found]).T)


def _dense_int32(sites: Tensor) -> Tensor:
    return (sites.clamp(-FAR, FAR).int() if sites.dtype is torch.int64 else sites).contiguous()


def _order_by(planes: Tensor, cells: Tensor) -> Tensor:
    """Returns the int32 order of keys, whose two halves are sortable floats."""
    order = cells.sort(stable=True).indices.int()
    return order.index_select(0, planes.index_select(0, order).sort(stable=True).indices)


def _declines_table(
    sites: Tensor,
    targets: Tensor | None,
    spatial_shape: Triple,
    batch_size: int | None,
    kernel_size: Triple,
    padding: Triple,
    dilation: Triple,
) -> str | None:
    count = len(sites if targets is None else targets)
    if min(len(sites), count) < 2:
        return "it sorts two sites or more"
    if max(len(sites), count) * 100 + count * math.prod(kernel_size) * 8 > SCRATCH_BYTES:
        return f"its tables would be over {SCRATCH_BYTES} bytes"
    depth, height, width = spatial_shape
    reaches = (size * gap for size, gap in zip(kernel_size, dilation, strict=True))
    if max(batch_limit(batch_size) * depth, height * width, *padding, *reaches) > FAR // 4:
        return f"it takes at most {FAR // 4} planes, cells in a plane, and cells to a tap"
    return None


@fused_route(SPARSE_NEIGHBOURS, dtypes=SITE_DTYPES, declines=_declines_table)
def _neighbours(
    out: Tensor,
    sites: Tensor,
    targets: Tensor | None,
    spatial_shape: Triple,
    batch_size: int | None,
    kernel_size: Triple,
    stride: Triple,
    padding: Triple,
    dilation: Triple,
) -> None:
    from ascend_ops.npu.fused.kernels.sparse_neighbours import find_neighbours

    grid = unspecialized([batch_limit(batch_size), *spatial_shape])
    listed, order = _sorted_list(sites, grid)
    # The targets are sorted only to keep each tile's window short.
    wanted, places = (listed, order) if targets is None else _sorted_list(targets, grid)
    count, taps = out.shape
    found = out.new_zeros(taps, count)
    launch(
        find_neighbours,
        math.ceil(count / _TILE) * kernel_size[0] * kernel_size[1],
        *(found, listed, order, wanted, len(sites), count, grid),
        unspecialized([*kernel_size, *stride, *padding, *dilation]),
        TILE=_TILE,
        WINDOW=_WINDOW,
    )
    out.fill_(-1).index_add_(0, places, found.T)


def _sorted_list(sites: Tensor, grid: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Returns the kernels' list of sites, sorted by key, and each site's original int32 row."""
    from ascend_ops.npu.fused.kernels.sparse_neighbours import list_sites

    sites = _dense_int32(sites)
    rows, listed = len(sites), sites.new_empty(6, len(sites))
    launch(list_sites, math.ceil(rows / _TILE), listed, sites, rows, grid, TILE=_TILE)
    order = _order_by(*listed[:2].view(torch.float32))
    return listed.index_select(1, order), order


def _declines_reverse(table: Tensor, rows: int) -> str | None:
    if table.shape[1] > _ENTRIES or rows * table.shape[1] > FAR:
        return f"it takes at most {_ENTRIES} taps, and results of {FAR} entries"
    if 2 * table.nbytes > SCRATCH_BYTES:
        return f"its lists would be over {SCRATCH_BYTES} bytes"
    return None


@fused_route(SPARSE_REVERSE, dtypes=[torch.int32], declines=_declines_reverse)
def _reverse(out: Tensor, table: Tensor, rows: int) -> None:
    from ascend_ops.npu.fused.kernels.sparse_sites import list_entries

    out.fill_(-1)
    if out.numel() and table.numel():
        places, targets = table.new_empty(2, table.numel())
        tiles = math.ceil(len(table) / (_ENTRIES // table.shape[1]))
        arguments = places, targets, table.contiguous(), *table.shape, rows
        launch(list_entries, tiles, *arguments, TILE=_ENTRIES)
        out.view(-1).index_add_(0, places, targets)


def _declines_columns(features: Tensor, table: Tensor) -> str | None:
    if features.shape[1] * features.itemsize % 4:
        return "it moves rows of whole 4-byte words"
    if max(len(features), table.shape[1]) * features.shape[1] > FAR:
        return f"it takes at most {FAR} features"
    if len(features) > _MOST_GATHERED:
        return f"it takes at most {_MOST_GATHERED} sites"
    return None


def _gathering(features: Tensor) -> Columns:
    from ascend_ops.npu.fused.kernels.sparse_columns import gather_rows

    words = features.shape[1] * features.itemsize // 4
    width = 16 if words <= 16 else 64
    flat, entries = features.contiguous().view(-1), _TILE_WORDS // width
    if words % width or flat.storage_offset() * flat.itemsize % 4:
        flat = F.pad(flat, (0, 2 * width))
    source = flat.view(torch.float32)

    def fill(columns: Tensor, table: Tensor) -> None:
        launch(
            gather_rows,
            math.ceil(table.numel() / entries) * math.ceil(words / width),
            *(columns.view(torch.float32), source, table.contiguous()),
            *(table.numel(), len(features), words),
            ENTRIES=entries,
            WORDS=width,
        )

    return fill


@fused_route(SPARSE_PRODUCT, declines=_declines_columns)
def _product(
    out: Tensor, features: Tensor, table: Tensor, weight: Tensor, bias: Tensor | None
) -> None:
    fill_product(out, features, table, weight, bias, _gathering)


@fused_route(SPARSE_WEIGHT_GRAD, declines=_declines_columns)
def _weight_grad(out: Tensor, features: Tensor, table: Tensor, grad: Tensor) -> None:
    fill_weight_grad(out, features, table, grad, _gathering)
