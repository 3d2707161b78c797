"""scatter_rows for NPU tensors, over the runs of the sorted index. Nothing waits for the device."""

import math

import torch
from torch import Tensor

from ascend_ops.library import widened
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.npu.key_runs import (
    KEY_BIAS,
    bounded,
    group_starts,
    max_runs,
    sort_keys,
    sum_runs,
)
from ascend_ops.scatter_rows import SCATTER_ROWS, SCATTER_ROWS_BACKWARD, SCATTER_ROWS_WITH_ARGMAX
from ascend_ops.shared.row_indices import with_spare

_MOST_ROWS = 2**29  # twice as many ranks are still the bits of finite floats


def declines_length(*lengths: int) -> str | None:
    return "it takes lengths up to 2^29" if max(lengths) > _MOST_ROWS else None


def declines_forward(index: Tensor, groups: int) -> str | None:
    return declines_length(len(index), groups)


def declines_backward(grad: Tensor, index: Tensor) -> str | None:
    return declines_length(len(index), len(grad))


def divisors(starts: Tensor) -> Tensor:
    """[groups, 1]: what turns each group's sum into its mean."""
    return (starts[1:] - starts[:-1]).float().clamp_(min=1)[:, None]


def _sorted(index: Tensor, groups: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's key, the rows by key, and where each group starts among those."""
    keys = bounded(index, groups)
    return keys, sort_keys(keys, groups)[1], group_starts(keys, groups)


def _fill_maxima(out: Tensor, argmax: Tensor | None, rows: Tensor, index: Tensor) -> None:
    """CANN's rules for NaN and for ties are not ours, so a second maximum, of ranks, decides both.

    A row that has the maximum ranks the higher the lower it is, and any NaN ranks above those.
    """
    count = len(rows)
    keys, order, starts = _sorted(index, len(out))
    is_nan = rows != rows
    numbers = widened(rows).masked_fill(is_nan, math.inf)
    maxima = max_runs(numbers, order, starts)
    ranks = torch.arange(KEY_BIAS + count, KEY_BIAS, -1, dtype=torch.int32, device=rows.device)
    ranks, of_nan = (each.view(torch.float32)[:, None] for each in (ranks, ranks + count))
    zero = ranks.new_zeros(())
    if argmax is None:
        ranks = zero
    else:
        ranks = torch.where(numbers == with_spare(maxima).index_select(0, keys), ranks, zero)
    best = max_runs(torch.where(is_nan, of_nan, ranks), order, starts).view(torch.int32) - KEY_BIAS
    has_nan = (best - count).clamp_(0, 1)
    is_filled = (starts[1:] - starts[:-1]).clamp_(max=1)[:, None]
    maxima = maxima.masked_fill(has_nan.bool(), math.nan).masked_fill_(~is_filled.bool(), 0)
    out.copy_(maxima + 0.0)  # which turns -0 into 0
    if argmax is not None:
        argmax.copy_((has_nan * count + (count + 1) - best) * is_filled - 1)


@SCATTER_ROWS.route("stock", chips=ALL_BUT_310B, declines=declines_forward)
def _forward(out: Tensor, rows: Tensor, index: Tensor, groups: int, reduce: str) -> None:
    if 0 in (out.numel(), len(rows)):
        out.zero_()
    elif reduce == "max":
        _fill_maxima(out, None, rows, index)
    else:
        _, order, starts = _sorted(index, groups)
        sums = sum_runs(widened(rows).contiguous(), order, starts)
        out.copy_(sums / divisors(starts) if reduce == "mean" else sums)


@SCATTER_ROWS_WITH_ARGMAX.route("stock", chips=ALL_BUT_310B, declines=declines_forward)
def _with_argmax(out: tuple[Tensor, Tensor], rows: Tensor, index: Tensor) -> None:
    maxima, argmax = out
    if 0 in (maxima.numel(), len(rows)):
        maxima.zero_()
        argmax.fill_(-1)
    else:
        _fill_maxima(maxima, argmax, rows, index)


def _shares_of(grad: Tensor, keys: Tensor, reduce: str) -> Tensor:
    """What each group gives to a row."""
    return widened(grad) / divisors(group_starts(keys, len(grad))) if reduce == "mean" else grad


@SCATTER_ROWS_BACKWARD.route("stock", chips=ALL_BUT_310B, declines=declines_backward)
def _backward(out: Tensor, grad: Tensor, index: Tensor, argmax: Tensor | None, reduce: str) -> None:
    if 0 in (out.numel(), len(grad)):
        out.zero_()
        return
    keys = bounded(index, len(grad))
    torch.index_select(with_spare(_shares_of(grad, keys, reduce).to(out.dtype)), 0, keys, out=out)
    if argmax is not None:
        numbers = torch.arange(len(keys), dtype=torch.int32, device=keys.device)[:, None]
        out.masked_fill_(with_spare(argmax).index_select(0, keys) != numbers, 0)
