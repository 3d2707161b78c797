"""The fused routes of scatter_rows. aclnn sorts the index, and the kernels take float32."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ascend_ops.library import widened
from ascend_ops.ms_deform_attn import computed_in
from ascend_ops.npu.fused.launch import core_count, fused_route, launch
from ascend_ops.npu.key_runs import KEY_BIAS, bounded, group_starts, sort_keys
from ascend_ops.npu.scatter_rows import declines_backward, declines_forward, divisors, shares_of
from ascend_ops.scatter_rows import SCATTER_ROWS, SCATTER_ROWS_BACKWARD, SCATTER_ROWS_WITH_ARGMAX
from ascend_ops.shared.row_indices import with_spare

_TILE = {"ROWS": 128, "CHANNELS": 64}
WIDE_TILE = {"ROWS": 128, "CHANNELS": 128}  # for sums, which hold only one


class Sorted(NamedTuple):
    """int32 keys in rising order, and each one's row of a table."""

    keys: Tensor
    rows: Tensor


def reduce_runs(
    out: Tensor, table: Tensor, listed: Sorted, extra: Tensor | None, is_max: bool
) -> None:
    """Fills the rows of `out` that have a run. See the kernel for `extra`."""
    from ascend_ops.npu.fused.kernels import scatter_rows as kernels

    count, tile = len(listed.keys), _TILE if is_max else WIDE_TILE
    programs = min(math.ceil(count / tile["ROWS"]), core_count(out.device))
    heads, sizes = out.new_empty(programs, out.shape[1]), (count, *out.shape)
    given = (table, 0) if extra is None else (extra, 1)
    launch(
        kernels.reduce_runs,
        programs,
        out,
        heads,
        table,
        *listed,
        *given,
        *sizes,
        IS_MAX=is_max,
        **tile,
    )
    if programs > 1:
        launch(
            kernels.join_heads, programs, out, heads, listed.keys, *sizes, int(is_max), CHANNELS=512
        )


def _fill(out: Tensor, argmax: Tensor | None, rows: Tensor, index: Tensor, reduce: str) -> None:
    count, groups = len(rows), len(out)
    if argmax is not None:
        argmax.fill_(KEY_BIAS + count + 1)  # the rank of row -1
    with computed_in(torch.float32, [out]) as (wide,):
        wide.zero_()
        if count and out.numel():
            keys, order = sort_keys(bounded(index, groups), groups)
            table, listed = widened(rows).contiguous(), Sorted(keys, order.int())
            reduce_runs(wide, table, listed, None, reduce == "max")
            if reduce == "mean":
                wide.div_(divisors(group_starts(keys, groups)))
            if argmax is not None:
                reduce_runs(argmax.view(torch.float32), table, listed, wide, is_max=True)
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
    keys = bounded(index, len(grad))
    shares = with_spare(widened(shares_of(grad, keys, reduce))).contiguous()
    places = (keys, 0) if argmax is None else (with_spare(argmax).contiguous(), 1)
    with computed_in(torch.float32, [out]) as (wide,):
        items = math.ceil(len(out) / _TILE["ROWS"])
        launch(spread, items, wide, shares, *places, keys, *out.shape, **_TILE)
