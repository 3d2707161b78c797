"""bev_pool beside embedding_bag, which needs its points sorted by cell."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from frustums import lifted
from interfaces import Usage
from measure import Case
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call


def _sorted(depth_index: Tensor, feature_index: Tensor, cell_index: Tensor, cells: int) -> Any:
    order = cell_index.sort().indices
    counts = cell_index.bincount(minlength=cells)
    starts = (counts.cumsum(0) - counts).to(feature_index.dtype)
    return depth_index.index_select(0, order), feature_index.index_select(0, order), starts


def _bags(depth: Tensor, features: Tensor, weights: Tensor, rows: Tensor, starts: Tensor) -> Tensor:
    shares = depth.index_select(0, weights)
    return F.embedding_bag(rows, features, starts, mode="sum", per_sample_weights=shares)


def pool_case(
    name: str, depth: Tensor, features: Tensor, *points: Any, backward: bool = False
) -> Case:
    trained = [tensor.detach().requires_grad_(backward) for tensor in (depth, features)]
    grad, in_order = features.new_ones(points[-1], features.shape[1]), _sorted(*points)

    def step(pool: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        out = pool(*trained)
        return (out.detach(), *torch.autograd.grad(out, trained, grad)) if backward else (out,)

    return Case(
        "bev_pool" + " + backward" * backward,
        name,
        partial(step, lambda *tables: ascend_ops.bev_pool(*tables, *points)),
        {"embedding_bag": partial(step, lambda *tables: _bags(*tables, *_sorted(*points)))},
        {"sorted beforehand": partial(step, lambda *tables: _bags(*tables, *in_order))},
        tolerance=1e-3,
    )


def headline() -> Iterator[Case]:
    call = lifted()
    name = f"{len(call[2]) / 1e6:.1f} million points, 80 channels, unsorted"
    yield replace(pool_case(name, *call), targets={"peer": 3})
    yield pool_case(name, *call, backward=True)


def tiny() -> Iterator[Case]:
    yield pool_case("tiny", *lifted(1, 2, (2, 2), 4, 4))


def cliffs() -> Iterator[Case]:
    depth, features, *indices, cells = lifted(bins=59, size=(16, 44), side=128)
    shuffled, by_cell = torch.randperm(len(indices[0])), indices[2].argsort()
    yield pool_case("128x128 cells", depth, features, *indices, cells)
    yield pool_case("int64", depth, features, *(index.long() for index in indices), cells)
    yield pool_case("shuffled", depth, features, *(index[shuffled] for index in indices), cells)
    yield pool_case("sorted", depth, features, *(index[by_cell] for index in indices), cells)
    case = pool_case("one cell", depth, features, *indices[:2], indices[2] * 0, cells)
    yield replace(case, tolerance=1e-2)  # torch keeps a running sum
    yield pool_case("3 channels", depth, features[:, :3].contiguous(), *indices, cells)
    yield pool_case("float64", depth.double(), features.double(), *indices, cells)


def growth(factor: int) -> Iterator[Case]:
    yield pool_case("cameras", *lifted(cameras=3 * factor))


def usages() -> Iterator[Usage]:
    def theirs(depth: Tensor, features: Tensor, *points: Any) -> Tensor:
        return _bags(depth, features, *_sorted(*points))

    for name, sizes in ("small", (1, 9, (4, 11), 20, 12)), ("large", (4, 70, (20, 50), 200, 56)):
        call = Call(name, *lifted(*sizes))
        yield Usage("bev_pool", call, "embedding_bag", theirs, can_be_traced=False)
