"""The fused routes of scatter_rows. aclnn sorts the index, and the kernels take float32."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.library import widened
from ascend_ops.npu.fused.launch import core_count, fused_route, launch
from ascend_ops.npu.fused.row_indices import checked, in_order
from ascend_ops.npu.key_runs import KEY_BIAS, group_starts
from ascend_ops.npu.scatter_rows import declines_backward, declines_forward, divisors
from ascend_ops.scatter_rows import SCATTER_ROWS, SCATTER_ROWS_BACKWARD, SCATTER_ROWS_WITH_ARGMAX
from ascend_ops.shared.wide_results import computed_in

WINDOW = 1024  # indices that a kernel loads at once
_TILE = {"ROWS": 128, "CHANNELS": 64}
# A tile's rows, by its channels. The argmax holds three tiles at once, so it takes `_TILE`.
_RUN_TILES = {64: 256, 96: 256, 128: 128}
_SPANS, _SPAN = 4, 8192  # the most spans for a core, and the fewest rows in one of several


class Sorted(NamedTuple):
    """Sortable keys in rising order, and each one's row of a table."""

    keys: Tensor
    rows: Tensor


def _run_tile(channels: int, is_max: bool, has_ranks: bool) -> dict[str, int]:
    if has_ranks:
        return _TILE
    width = 64 if is_max else min((each for each in _RUN_TILES if each >= channels), default=128)
    return {"ROWS": _RUN_TILES[width], "CHANNELS": width}


def reduce_runs(
    out: Tensor,
    table: Tensor,
    listed: Sorted,
    *,
    weights: Tensor | None = None,
    is_max: bool = False,
    ranks: Tensor | None = None,
) -> None:
    """Fills the rows of `out`, and of a maximum's `ranks`, that have a run."""
    from ascend_ops.npu.fused.kernels import reduce_runs as kernels

    (keys, rows), cores, has_ranks = listed, core_count(out.device), ranks is not None
    count, tile = len(keys), _run_tile(out.shape[1], is_max, has_ranks)
    # Short runs cost more for each row. Several spans for each core even that out.
    spans = min(
        math.ceil(count / _TILE["ROWS"]), cores * min(max(count // (cores * _SPAN), 1), _SPANS)
    )
    heads = out.new_empty(1 + has_ranks, spans, out.shape[1])
    results, sizes = (out, out if ranks is None else ranks, heads), (spans, count, *out.shape)
    pairs = (torch.cat([rows, rows[-1:]]) if count % 2 else rows).view(torch.int64)
    extra = rows if has_ranks else weights
    arguments = *results, table, keys, pairs, table if extra is None else extra, *sizes
    launch(
        kernels.reduce_runs, spans, *arguments, IS_MAX=is_max, HAS_EXTRA=extra is not None, **tile
    )
    if spans > 1:
        flags = int(is_max), int(has_ranks)
        launch(kernels.join_heads, spans, *results, keys, *sizes, *flags, CHANNELS=512)


def _divisors(keys: Tensor, groups: int) -> Tensor:
    return divisors(group_starts(keys.view(torch.int32) - KEY_BIAS, groups))


def _fill(out: Tensor, argmax: Tensor | None, rows: Tensor, index: Tensor, reduce: str) -> None:
    count, groups = len(rows), len(out)
    if argmax is not None:
        argmax.fill_(KEY_BIAS + count + 1)  # the rank of row -1
    with computed_in(torch.float32, [out]) as (wide,):
        wide.zero_()
        if count and out.numel():
            keys, order = in_order(checked((index, groups))[0])
            table, listed = widened(rows).contiguous(), Sorted(keys, order.int())
            ranks = None if argmax is None else argmax.view(torch.float32)
            reduce_runs(wide, table, listed, is_max=reduce == "max", ranks=ranks)
            if reduce == "mean":
                wide.div_(_divisors(keys, groups))
    if argmax is not None:
        torch.sub(argmax.new_full((), KEY_BIAS + count), argmax, out=argmax)


@fused_route(SCATTER_ROWS, declines=declines_forward)
def _forward(out: Tensor, rows: Tensor, index: Tensor, reduce: str) -> None:
    _fill(out, None, rows, index, reduce)


@fused_route(SCATTER_ROWS_WITH_ARGMAX, declines=declines_forward)
def _with_argmax(out: tuple[Tensor, Tensor], rows: Tensor, index: Tensor) -> None:
    _fill(*out, rows, index, "max")


@fused_route(SCATTER_ROWS_BACKWARD, declines=declines_backward)
def _backward(out: Tensor, grad: Tensor, index: Tensor, argmax: Tensor | None, reduce: str) -> None:
    from ascend_ops.npu.fused.kernels.scatter_rows import spread

    if 0 in (out.numel(), len(grad)):
        out.zero_()
        return
    keys, (groups,) = checked((index, len(grad)), (index, len(grad)))
    shares = widened(grad) / _divisors(keys, len(grad)) if reduce == "mean" else widened(grad)
    places = groups if argmax is None else argmax.contiguous()
    with computed_in(torch.float32, [out]) as (wide,):
        items = math.ceil(len(out) / _TILE["ROWS"])
        arguments = wide, shares.contiguous(), places, keys, groups, *out.shape
        launch(spread, items, *arguments, HAS_ARGMAX=argmax is not None, **_TILE)
