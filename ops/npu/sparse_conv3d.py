"""The operators of sparse_conv3d for NPU tensors, in stock operators.

A site's key is its cell's index in the batch of grids. A coordinate off the grid becomes -1. Keys
can exceed 2^24, so they are selected by arithmetic: some chips compute `where` in float32.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.meta.sparse_conv3d import MAX_INT32, OP, batch_limit
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.key_runs import find_keys, find_runs, key_dtype
from ascend_ops.npu.sparse_columns import Columns, fill_product, fill_weight_grad
from ascend_ops.npu.transfers import upload
from ascend_ops.sparse_conv3d import (
    SPARSE_NEIGHBOURS,
    SPARSE_PRODUCT,
    SPARSE_REVERSE,
    SPARSE_SITES,
    SPARSE_WEIGHT_GRAD,
)

_KEYS_AT_ONCE = 3 * 2**20  # each takes up to 70 bytes of scratch
_FARTHEST = 2**40  # no tap reaches the grid from this far, and no coordinate overflows int64

Triple = Sequence[int]


def _on_grid(places: Tensor, grid: Sequence[int]) -> Tensor:
    """Converts int64 coordinates [N, 4, taps] to int32, with -1 for those off the grid."""
    limits = upload(torch.tensor(grid)[:, None], places)
    return places.clamp(min=-1).add_(1).mul_(places < limits).sub_(1).int()


def _window_keys(axes: Sequence[Tensor], grid: Sequence[int]) -> Tensor:
    """Returns keys [N, taps] from each axis's coordinates [N, taps of that axis].

    A cell off the grid gets the key `bound`, which is skipped.
    """
    bound = math.prod(grid)
    keys, least = axes[0].to(key_dtype(bound)), axes[0].clamp(max=0)
    for places, size in zip(axes[1:], grid[1:], strict=True):
        keys = (keys[:, :, None] * size + places[:, None]).flatten(1)
        least = torch.minimum(places[:, None], least[:, :, None]).flatten(1)
    return keys.sub_(bound).mul_(least.add_(1)).add_(bound)


def _by_axis(batch: int, axes: Sequence[Sequence[int]], like: Tensor, width: int) -> Tensor:
    """Returns [4, width] on the device. Rows are padded with values that are off every grid."""
    rows = [[*row, *[-(2**60)] * (width - len(row))] for row in ([batch], *axes)]
    return upload(torch.tensor(rows), like)


def _taps(kernel_size: Triple, padding: Triple, dilation: Triple) -> list[range]:
    """Returns each axis's tap offsets, relative to the target's coordinate times the stride."""
    window = zip(kernel_size, padding, dilation, strict=True)
    return [range(-pad, size * gap - pad, gap) for size, pad, gap in window]


def _under_taps(
    targets: Tensor, stride: Triple, taps: Sequence[range], grid: Sequence[int]
) -> list[Tensor]:
    """Returns the taps' coordinates along the batch, z, y and x, each as [targets, its taps]."""
    steps = upload(torch.tensor([1, *stride]), targets)
    starts = targets.long().clamp(-_FARTHEST, _FARTHEST).mul_(steps)
    places = _on_grid(starts[..., None] + _by_axis(0, taps, targets, max(map(len, taps))), grid)
    return [places[:, axis, :size] for axis, size in enumerate([1, *map(len, taps)])]


def tap_period(taps: int, stride: int, dilation: int) -> int:
    """Returns a number of consecutive taps of which at most one leads from a site to a target."""
    return min(stride // math.gcd(stride, dilation), taps)


def _over_sites(
    sites: Tensor, stride: Triple, taps: Sequence[range], grid: Sequence[int]
) -> list[Tensor]:
    """Inverts `_under_taps`: returns the coordinates of targets whose window may hold each site.

    The taps of one period share a column.
    """
    pairs = list(zip(stride, taps, strict=True))
    periods = [tap_period(len(axis), step, axis.step) for step, axis in pairs]
    widths = [len(axis) + -len(axis) % period for axis, period in zip(taps, periods, strict=True)]
    wholes = [[-(tap // step) for tap in axis] for step, axis in pairs]
    rests = [[tap % step for tap in axis] for step, axis in pairs]
    steps = upload(torch.tensor([1, *stride], dtype=torch.int32), sites)
    quotients = sites.div(steps, rounding_mode="floor")[..., None]  # int64 would use the AI CPU
    lands = sites[..., None] - quotients * steps[:, None] == _by_axis(0, rests, sites, max(widths))
    places = (quotients + _by_axis(0, wholes, sites, max(widths))).add_(1).mul_(lands).sub_(1)
    places = _on_grid(places, grid)
    return [places[:, 0, :1]] + [
        places[:, axis, :width].unflatten(1, (-1, period)).amax(2)
        for axis, width, period in zip((1, 2, 3), widths, periods, strict=True)
    ]


@SPARSE_SITES.route("stock", chips=ALL_BUT_310B)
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
    if len(sites) == 0:
        return
    samples, taps = batch_limit(batch_size), _taps(kernel_size, padding, dilation)
    sites = _on_grid(sites.long()[..., None], [samples, *spatial_shape])[..., 0]
    # A site off the grid gets the batch index -1.
    sites[:, 0].add_(1).mul_(sites.amin(1).clamp_(max=0).add_(1)).sub_(1)
    grid = [samples, *output_shape]
    axes = (_under_taps if transposed else _over_sites)(sites, stride, taps, grid)
    if (count := len(sites) * math.prod(axis.shape[1] for axis in axes)) >= MAX_INT32:
        raise ValueError(f"{OP}: on the NPU, sites may reach under 2^31 cells, got {count}")
    runs = find_runs(_window_keys(axes, grid).flatten(), math.prod(grid))
    batch, z, y, x = axes
    spread = batch[..., None, None], z[..., None, None], y[:, None, :, None], x[:, None, None]
    candidates = torch.stack(torch.broadcast_tensors(*spread), 4).view(-1, 4)
    if found := int(runs.count):
        firsts = runs.order.index_select(0, runs.starts[:found])
        out.resize_(found, 4).copy_(candidates.index_select(0, firsts))


@SPARSE_NEIGHBOURS.route("stock", chips=ALL_BUT_310B)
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
    if len(out) == 0:
        return
    if len(sites) == 0:
        out.fill_(-1)
        return
    grid, taps = [batch_limit(batch_size), *spatial_shape], _taps(kernel_size, padding, dilation)
    keys = _window_keys(_on_grid(sites.long()[..., None], grid).unbind(1), grid).flatten()
    # Each block sorts the sites again, so a block has at least as many keys as there are sites.
    rows = -(-max(_KEYS_AT_ONCE, len(sites)) // out.shape[1])
    blocks = zip(out.split(rows), (sites if targets is None else targets).split(rows), strict=True)
    for table, block in blocks:
        wanted = _window_keys(_under_taps(block, stride, taps, grid), grid)
        found = find_keys(keys, wanted, math.prod(grid))
        is_absent = (found - (len(sites) - 1)).clamp_(min=0)
        torch.sub(found, is_absent.mul_(len(sites) + 1), out=table)


@SPARSE_REVERSE.route("stock", chips=ALL_BUT_310B)
def _reverse(out: Tensor, table: Tensor, rows: int) -> None:
    if out.numel() == 0:
        return
    count, taps = table.shape
    padded = table.new_zeros(rows + 2, taps)
    if count:  # index_add_ is used because a scatter of this size runs on the AI CPU
        index = _padded_rows(table, rows).to(key_dtype(padded.numel())).mul_(taps)
        index += torch.arange(taps, dtype=index.dtype, device=table.device)
        targets = torch.arange(1, count + 1, dtype=torch.int32, device=table.device)
        padded.view(-1).index_add_(0, index.flatten(), targets[:, None].expand_as(table).flatten())
    torch.sub(padded[1:-1].clamp_(0, count), 1, out=out)  # repeated sites add up


def _padded_rows(table: Tensor, rows: int) -> Tensor:
    """Returns indices into an array with an extra row at each end for out-of-range entries."""
    return table.clamp(-1, rows).add_(1)


def _gathering(features: Tensor) -> Columns:
    padded = F.pad(features, (0, 0, 1, 1))

    def fill(columns: Tensor, table: Tensor) -> None:
        index = _padded_rows(table, len(features)).flatten()
        torch.index_select(padded, 0, index, out=columns.view(len(index), -1))

    return fill


@SPARSE_PRODUCT.route("stock", chips=ALL_BUT_310B)
def _product(
    out: Tensor, features: Tensor, table: Tensor, weight: Tensor, bias: Tensor | None
) -> None:
    fill_product(out, features, table, weight, bias, _gathering)


@SPARSE_WEIGHT_GRAD.route("stock", chips=ALL_BUT_310B)
def _weight_grad(out: Tensor, features: Tensor, table: Tensor, grad: Tensor) -> None:
    fill_weight_grad(out, features, table, grad, _gathering)
