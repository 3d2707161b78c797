"""The operators of sparse_conv3d in plain torch. They check the data only on the CPU."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library import widened
from ascend_ops.meta.sparse_conv3d import OP, batch_limit
from ascend_ops.shared.long_sums import PairwiseSum, matrix_product

_GATHERED_VALUES = 2**22


def sites_reference(
    sites: Tensor,
    spatial_shape: Sequence[int],
    batch_size: int | None,
    output_shape: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
) -> Tensor:
    keys = _checked_keys(sites, batch_limit(batch_size), spatial_shape)
    batch, *axes = sites[keys >= 0].long().unbind(1)
    places = []
    for axis, at in enumerate(axes):
        taps = _taps(sites, kernel_size[axis], dilation[axis], padding[axis])
        if transposed:
            places.append(at[:, None] * stride[axis] + taps)
        else:
            start = at[:, None] - taps
            places.append(torch.where(start % stride[axis] == 0, start // stride[axis], -1))
    keys = _window_keys(batch, places, batch_limit(batch_size), output_shape)
    keys, columns = keys[keys >= 0].unique(), []
    for size in reversed(output_shape):
        columns.append(keys % size)
        keys = keys // size
    return torch.stack([keys, *reversed(columns)], 1)


def neighbours_reference(
    sites: Tensor,
    targets: Tensor | None,
    spatial_shape: Sequence[int],
    batch_size: int | None,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    keys, order = _checked_keys(sites, batch_limit(batch_size), spatial_shape).sort(stable=True)
    if keys.is_cpu and (repeats := (keys[1:] == keys[:-1]).nonzero()).numel():
        first, second = order[int(repeats[0]) :][:2].tolist()
        raise ValueError(
            f"{OP}: sites must be distinct, "
            f"got {sites[first].tolist()} in rows {first} and {second}"
        )
    # No tap reaches the grid from beyond the clamp, and no position overflows int64.
    batch, *axes = (sites if targets is None else targets).long().clamp(-(2**40), 2**40).unbind(1)
    places = [
        at[:, None] * stride[axis] + _taps(sites, kernel_size[axis], dilation[axis], padding[axis])
        for axis, at in enumerate(axes)
    ]
    wanted = _window_keys(batch, places, batch_limit(batch_size), spatial_shape)
    place = torch.searchsorted(keys, wanted)
    is_there = (wanted >= 0) & (F.pad(keys, (0, 1), value=-1)[place] == wanted)
    return torch.where(is_there, F.pad(order, (0, 1))[place], -1)


def reverse_reference(table: Tensor, rows: int) -> Tensor:
    targets, taps = table.shape
    index = _padded_rows(table, rows)
    own = torch.arange(targets, dtype=table.dtype, device=table.device)[:, None].expand(-1, taps)
    reverse = table.new_full((rows + 1, taps), -1).scatter(0, index, own)
    if (
        table.is_cpu
        and (lost := ((reverse.gather(0, index) != own) & (table >= 0)).nonzero()).numel()
    ):
        target, tap = lost[0].tolist()
        raise ValueError(
            f"{OP}: table must name a row once in a column, got {int(table[target, tap])} twice "
            f"in column {tap}"
        )
    return reverse[:rows]


def product_reference(
    features: Tensor, table: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    matrices = widened(weight).split(_taps_at_a_time(features, table))
    total = PairwiseSum(
        matrix_product(rows, matrix.flatten(0, 1)[None])[0]
        for rows, matrix in zip(_gathered(features, table), matrices, strict=True)
    ).total()
    return total if bias is None else total + widened(bias)


def weight_grad_reference(features: Tensor, table: Tensor, grad: Tensor) -> Tensor:
    parts = [matrix_product(rows.mT, widened(grad)[None]) for rows in _gathered(features, table)]
    return torch.cat(parts, 1).view(table.shape[1], features.shape[1], grad.shape[1])


def _taps_at_a_time(features: Tensor, table: Tensor) -> int:
    return max(_GATHERED_VALUES // max(table.shape[0] * features.shape[1], 1), 1)


def _gathered(features: Tensor, table: Tensor) -> Iterator[Tensor]:
    """Yields the gathered features as [1, M, taps * C], for one group of taps at a time."""
    padded = F.pad(widened(features), (0, 0, 0, 1))
    for index in _padded_rows(table, features.shape[0]).split(_taps_at_a_time(features, table), 1):
        rows = padded.index_select(0, index.flatten())
        yield rows.view(1, index.shape[0], index.shape[1] * features.shape[1])


def _padded_rows(table: Tensor, rows: int) -> Tensor:
    """Returns the table with every out-of-range entry replaced by `rows`."""
    if type(table) is Tensor and table.is_cpu and table.numel() and (last := table.max()) >= rows:
        raise IndexError(f"{OP}: table must name rows under {rows}, got {int(last)}")
    return torch.where((table >= 0) & (table < rows), table, rows).long()


def _taps(like: Tensor, size: int, dilation: int, padding: int) -> Tensor:
    return torch.arange(size, device=like.device) * dilation - padding


def _window_keys(
    batch: Tensor, places: Sequence[Tensor], samples: int, shape: Sequence[int]
) -> Tensor:
    """Returns keys [N, taps] from each axis's [N, taps of that axis], with -1 off the grid."""
    keys = torch.where((batch >= 0) & (batch < samples), batch, -1)[:, None]
    for at, size in zip(places, shape, strict=True):
        outer, inner = keys[:, :, None], at[:, None]
        is_inside = (outer >= 0) & (inner >= 0) & (inner < size)
        keys = torch.where(is_inside, outer * size + inner, -1).flatten(1)
    return keys


def _checked_keys(sites: Tensor, samples: int, shape: Sequence[int]) -> Tensor:
    wide = sites.long()
    keys = _window_keys(wide[:, 0], wide[:, 1:].split(1, 1), samples, shape)[:, 0]
    if keys.is_cpu and (outside := (keys < 0).nonzero()).numel():
        row = int(outside[0])
        raise IndexError(
            f"{OP}: sites must be 0 or more and under {[samples, *shape]}, "
            f"got {sites[row].tolist()} in row {row}"
        )
    return keys
