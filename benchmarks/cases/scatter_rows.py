"""scatter_rows beside torch's scatter_reduce and index_add."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import scans
import torch
from inputs import OTHER_DTYPES
from interfaces import Usage
from measure import Case
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call


def _pillars(rows: int) -> tuple[Tensor, int]:
    """Each point's pillar in a scan, and the number of pillars."""
    grid = scans.PILLARS._replace(voxel_size=(0.16, 0.16, 8.0))
    cells = scans.cells_of(scans.scan(rows * 5 // 4), grid)[:rows]
    pillars, index = (cells[:, 1] * 1024 + cells[:, 2]).unique(return_inverse=True)
    return index, len(pillars)


def _by_scatter_reduce(rows: Tensor, index: Tensor, groups: int, reduce: str) -> Tensor:
    places, how = index[:, None].expand_as(rows), "amax" if reduce == "max" else reduce
    out = rows.new_zeros(groups, rows.shape[1])
    return out.scatter_reduce_(0, places, rows, how, include_self=reduce == "sum")


def _by_index_add(rows: Tensor, index: Tensor, groups: int, reduce: str) -> Tensor:
    sums = rows.new_zeros(groups, rows.shape[1]).index_add_(0, index, rows)
    if reduce == "sum":
        return sums
    return sums / index.bincount(minlength=groups).clamp(min=1)[:, None]


def scatter_case(
    name: str,
    reduce: str,
    grouping: tuple[Tensor, int],
    channels: int = 64,
    *,
    backward: bool = False,
    prepare: Callable[[Tensor], Tensor] = lambda rows: rows,
) -> Case:
    index, groups = grouping
    rows = prepare(torch.randn(len(index), channels)).requires_grad_(backward)
    grad = torch.randn(groups, channels, dtype=rows.dtype)

    def step(function: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        out = function(rows, index, groups, reduce)
        return (out.detach(), *torch.autograd.grad(out, rows, grad)) if backward else (out,)

    peers = {"scatter_reduce": partial(step, _by_scatter_reduce)}
    if reduce != "max":
        peers["index_add"] = partial(step, _by_index_add)
    return Case(
        "scatter_rows" + " + backward" * backward,
        f"{reduce}, {name}",
        partial(step, ascend_ops.scatter_rows),
        peers,
        tolerance=0 if reduce == "max" else 1e-2,  # torch keeps a running sum
        # torch shares a gradient among equal maxima.
        may_differ={"scatter_reduce": 1e-5} if reduce == "max" else {},
    )


def _at_random(rows: int, groups: int) -> tuple[Tensor, int]:
    return torch.randint(groups, (rows,)), groups


def headline() -> Iterator[Case]:
    grouping = index, groups = _pillars(258_000)
    name = f"{len(index)}x64 into {groups} pillars"
    yield replace(scatter_case(name, "max", grouping), targets={"peer": 3})
    yield replace(scatter_case(name, "max", grouping, backward=True), targets={"peer": 20})


def tiny() -> Iterator[Case]:
    yield scatter_case("tiny", "max", _at_random(8, 3), 4)


def cliffs() -> Iterator[Case]:
    pillars = _pillars(258_000)
    yield scatter_case("pillars", "sum", pillars)
    yield scatter_case("pillars", "mean", pillars, backward=True)
    yield scatter_case("3 channels", "mean", pillars, 3)
    yield scatter_case("1 channel", "sum", pillars, 1)
    yield scatter_case("1000 channels", "max", _at_random(16_000, 2000), 1000)
    for reduce in "max", "mean":
        yield scatter_case("shuffled", reduce, _at_random(258_000, 30_000))
        yield scatter_case("one group", reduce, _at_random(258_000, 1))
    yield scatter_case("mostly empty groups", "max", _at_random(20_000, 260_000))
    yield scatter_case("transposed", "max", pillars, prepare=lambda rows: rows.mT.contiguous().mT)
    for name, dtype in OTHER_DTYPES.items():
        yield scatter_case(name, "max", pillars, prepare=partial(Tensor.to, dtype=dtype))


def growth(factor: int) -> Iterator[Case]:
    # With fewer groups, the smaller result would stay in the cache.
    yield scatter_case("rows", "max", _at_random(750_000 * factor, 90_000 * factor))
    yield scatter_case("rows of one group", "max", _at_random(258_000 * factor, 1))


def usages() -> Iterator[Usage]:
    for name, count, groups, channels in ("small", 300, 45, 10), ("large", 90_000, 7000, 48):
        rows, grouping = torch.randn(count, channels), _at_random(count, groups)
        for reduce, theirs in ("max", _by_scatter_reduce), ("sum", _by_index_add):
            call = Call(f"{name}, {reduce}", rows, *grouping, reduce)
            yield Usage("scatter_rows", call, "torch", theirs)
