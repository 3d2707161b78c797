"""The row of scatter_rows. Its oracle takes one group at a time."""

from collections.abc import Iterator
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.meta.scatter_rows import REDUCTIONS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


@np.errstate(all="ignore")
def _oracle(
    rows: np.ndarray, index: np.ndarray, groups: int, reduce: str = "sum", term: Any = np.positive
) -> Expected:
    """`term` is applied to the terms of sums."""
    rows, channels = rows.astype(float), np.arange(rows.shape[1])
    members = {group: np.flatnonzero(index == group) for group in np.unique(index[index >= 0])}
    out, sources = np.zeros((groups, len(channels))), {}
    for group, numbers in members.items():
        if reduce == "max":  # NumPy finds the first NaN, or else the first maximum
            sources[group] = numbers[rows[numbers].argmax(0)], channels
            out[group] = term(rows[sources[group]])
        else:
            out[group] = term(rows[numbers]).sum(0) / (len(numbers) if reduce == "mean" else 1)

    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        by_rows, grad = np.zeros(rows.shape), term(grad.astype(float))
        for group, numbers in members.items():
            share = grad[group] / (len(numbers) if reduce == "mean" else 1)
            by_rows[sources.get(group, numbers)] = share
        return [by_rows]

    return [out], pull_back


def random_index(count: int, low: int, high: int, seed: int = 0) -> Tensor:
    return torch.randint(low, high, (count,), generator=torch.Generator().manual_seed(seed))


def _call(name: str, reduce: str, rows: int = 40, channels: int = 3, groups: int = 9) -> Call:
    """Some rows are skipped, and the last group is empty."""
    index = random_index(rows, -2, groups - 1)
    return Call(f"{reduce}, {name}", normal(rows, channels), index, groups, reduce)


def _samples() -> Iterator[Call]:
    for reduce in REDUCTIONS:
        for dtype in FLOATS:  # 91 channels leave a remainder at every width
            rows, index, groups, _ = _call("", reduce, channels=91).args
            yield Call(f"{reduce}, {name_of(dtype)}", rows.to(dtype), index, groups, reduce)
        rows, index, groups, _ = _call("", reduce).args
        yield Call(f"{reduce}, int32, many groups", rows, index.int() * 100, np.int32(900), reduce)
        odd = torch.tensor([nan, inf, -inf, -inf, -0.0, 0, 1, 1])[random_index(120, 0, 8, seed=1)]
        index = random_index(24, -1, 8)
        yield Call(f"{reduce}, ties and values not finite", odd.view(24, 5), index, 8, reduce)
        yield _call("one long group", reduce, rows=13_000, channels=2, groups=2)
    for reduce, name in zip(REDUCTIONS, ("channels", "rows", "rows"), strict=True):
        yield _call(f"no {name}", reduce, **{name: 0})
    yield _call("the widest fused tile", "sum", rows=5, channels=97, groups=2)
    yield _call("no groups", "max", groups=0)
    yield Call("the default, far below 0", normal(3, 2), torch.tensor([-(2**40), 1, -(2**63)]), 2)


def _bad_calls() -> Iterator[BadCall]:
    good = dict(zip(("rows", "index", "groups", "reduce"), _call("", "sum").args, strict=True))
    rows, index = good["rows"], good["index"]
    for name, what, given, error, mentions in (
        ("rows", "1-D", rows[:, 0], ValueError, r"got \[40\]"),
        ("rows", "integer", rows.int(), TypeError, "got torch.int32"),
        ("rows", "2^31", rows[:1].expand(2**31, 3), ValueError, "got 2147483648"),
        ("index", "short", index[1:], ValueError, r"\[40\], got \[39\]"),
        ("index", "2-D", index[:, None], ValueError, r"got \[40, 1\]"),
        ("index", "float", index.float(), TypeError, "got torch.float32"),
        ("index", "list", [0] * 40, TypeError, "got list"),
        ("groups", "negative", -1, ValueError, "got -1"),
        ("groups", "float", 9.0, TypeError, "got 9.0"),
        ("reduce", "unknown", "amax", ValueError, "got 'amax'"),
    ):
        call = Call(f"{name} {what}", *(good | {name: given}).values())
        yield BadCall(call, error, f"{name} .*{mentions}")


def _examples() -> Iterator[Call]:
    yield _call("few rows", "mean", rows=7, channels=2, groups=4)
    yield _call("few rows", "max", rows=7, channels=2, groups=4)


def _workloads() -> Iterator[Call]:
    yield _call("pillars", "max", rows=258_000, channels=64, groups=30_000)
    yield _call("pillars", "sum", rows=258_000, channels=64, groups=30_000)
    yield _call("points", "mean", rows=258_000, channels=4, groups=30_000)


SCATTER_ROWS = Row(
    ascend_ops.scatter_rows,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    examples=_examples,
    magnitudes=partial(_oracle, term=np.abs),
    workloads=_workloads,
)
