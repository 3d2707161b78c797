"""var_mean beside torch's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from inputs import OTHER_DTYPES
from interfaces import Usage
from measure import Case
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call

SHAPES = {
    "layer": ((8192, 768), 1),
    "short": ((65536, 64), 1),
    "columns": ((4096, 4096), 0),
    "batch": ((32, 64, 56, 56), (0, 2, 3)),
    "all": ((2**24,), None),
}


def var_mean_case(name: str, input: Tensor, dim: Any, yardsticks: bool = False) -> Case:
    case = Case(
        "var_mean",
        name,
        lambda: ascend_ops.var_mean(input, dim),
        {"torch": lambda: torch.var_mean(input, dim)},
        tolerance=1e-5,
    )
    if yardsticks:
        torch.compiler.reset()
        compiled = torch.compile(lambda x: torch.var_mean(x, dim), dynamic=False)
        case.yardsticks = {
            "sum": lambda: torch.sum(input, dim),
            "inductor": lambda: compiled(input),
        }
    return case


def headline() -> Iterator[Case]:
    for name, (shape, dim) in SHAPES.items():
        case = var_mean_case(name, torch.randn(shape), dim, yardsticks=True)
        yield replace(case, targets={"peer": 10, "sum": 0.75, "inductor": 2})


def tiny() -> Iterator[Case]:
    yield replace(var_mean_case("tiny", torch.randn(4, 4), 1), targets={"peer": 1 / 3})


def cliffs() -> Iterator[Case]:
    rows, images = torch.randn(2048, 768), torch.randn(16, 64, 28, 28)
    for name, dtype in OTHER_DTYPES.items():
        yield var_mean_case(f"{name} rows", rows.to(dtype), 1)
        yield var_mean_case(f"{name} columns", rows.to(dtype), 0)
    last = images.contiguous(memory_format=torch.channels_last)
    yield var_mean_case("channels_last", last, (0, 2, 3))
    yield var_mean_case("strided", rows[:, ::2], 1)
    yield var_mean_case("expanded", rows[:1].expand_as(rows), 0)
    yield var_mean_case("rows of 3", torch.randn(500_000, 3), 1)
    yield var_mean_case("3 columns", torch.randn(500_000, 3), 0)
    yield var_mean_case("2 rows", torch.randn(2, 500_000), 0)
    yield var_mean_case("interleaved dims of 2", torch.randn([2] * 20), tuple(range(0, 20, 2)))
    yield var_mean_case("all NaN", torch.full_like(rows, torch.nan), 1)
    # In the last row, since torch's running mean turns NaN after an infinity.
    yield var_mean_case("inf in each column", rows.index_fill(0, torch.tensor(-1), torch.inf), 0)


def growth(factor: int) -> Iterator[Case]:
    yield var_mean_case("rows", torch.randn(32768 * factor, 768), 1)


def usages() -> Iterator[Usage]:
    for name, shape, dim in ("small", (12, 50, 96), 2), ("large", (24, 96, 40, 52), (0, 2, 3)):
        yield Usage("var_mean", Call(name, torch.randn(shape), dim), "torch", torch.var_mean)
