"""complex beside torch's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from inputs import OTHER_DTYPES
from interfaces import Usage
from measure import Case
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call


def complex_case(name: str, real: Tensor, imag: Tensor, yardsticks: bool = False) -> Case:
    ours, theirs = partial(ascend_ops.complex, real, imag), partial(torch.complex, real, imag)
    case = Case("complex", name, ours, {"torch": theirs})
    if yardsticks:
        case.yardsticks = {"copy": torch.stack([real, imag]).clone}
    return case


def headline() -> Iterator[Case]:
    for power in (20, 24):
        case = complex_case(f"2^{power}", torch.randn(2**power), torch.randn(2**power), True)
        yield replace(case, targets={"peer": 1.2, "copy": 0.9})


def tiny() -> Iterator[Case]:
    x = torch.randn(4, 4)
    yield replace(complex_case("tiny", x, x), targets={"peer": 1 / 3})


def cliffs() -> Iterator[Case]:
    square, thin = torch.randn(1024, 1024), torch.randn(350_000, 3)
    for name in ("float16", "float64"):
        yield complex_case(name, square.to(OTHER_DTYPES[name]), (-square).to(OTHER_DTYPES[name]))
    last = torch.randn(16, 64, 32, 32).contiguous(memory_format=torch.channels_last)
    yield complex_case("channels_last", last, -last)
    yield complex_case("0-d imag", square, torch.tensor(0.0))
    yield complex_case("column by row", square[:, :1], square[0])
    yield complex_case("rows of 3 by one row", thin, thin[0])
    yield complex_case("both transposed", square.t(), (-square).t())
    yield complex_case("one transposed", square, square.t())
    yield complex_case("parts of pairs", *torch.randn(2**20, 2).unbind(1))


def growth(factor: int) -> Iterator[Case]:
    yield complex_case("pairs", torch.randn(2**24 * factor), torch.randn(2**24 * factor))


def usages() -> Iterator[Usage]:
    for name, shape in ("small", (200, 48)), ("large", (12, 700, 513)):
        call = Call(name, torch.randn(shape), torch.randn(shape))
        yield Usage("complex", call, "torch", torch.complex)
