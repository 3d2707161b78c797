"""The fused routes of sparse_conv3d's table and products. aclnn multiplies the matrices."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.meta.sparse_conv3d import SITE_DTYPES, batch_limit
from ascend_ops.npu.fused.launch import SCRATCH_BYTES, fused_route, launch, unspecialized
from ascend_ops.npu.sparse_columns import Columns, fill_product, fill_weight_grad
from ascend_ops.npu.sparse_conv3d import Triple
from ascend_ops.sparse_conv3d import SPARSE_NEIGHBOURS, SPARSE_PRODUCT, SPARSE_WEIGHT_GRAD

FAR = 2**29  # coordinates are clamped to this, so that their sums and differences fit int32
_TILE, _WINDOW = 1024, 2048
_TILE_WORDS = 2**14  # words of the column matrix that a program fills at once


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

    if sites.dtype is torch.int64:
        sites = sites.clamp(-FAR, FAR).int()
    rows, listed = len(sites), sites.new_empty(6, len(sites))
    launch(list_sites, math.ceil(rows / _TILE), listed, sites.contiguous(), rows, grid, TILE=_TILE)
    planes, cells = listed[:2].view(torch.float32)
    order = cells.sort(stable=True).indices.int()
    order = order.index_select(0, planes.index_select(0, order).sort(stable=True).indices)
    return listed.index_select(1, order), order


def _declines_columns(features: Tensor, table: Tensor) -> str | None:
    if features.shape[1] * features.itemsize % 4:
        return "it moves rows of whole 4-byte words"
    if max(len(features), table.shape[1]) * features.shape[1] > FAR:
        return f"it takes at most {FAR} features"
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
