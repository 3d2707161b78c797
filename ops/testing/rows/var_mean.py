"""The row of var_mean."""

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np
import torch

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, layouts, name_of, normal


@np.errstate(all="ignore")
def _oracle(
    input: np.ndarray, dim: Any = None, correction: float = 1, keepdim: bool = False
) -> Expected:
    axes = tuple(np.ravel(dim)) if input.ndim and dim is not None and np.size(dim) else None
    values = input.astype(np.longdouble)
    count = np.ones_like(values).sum(axes, keepdims=True)
    mean = values.sum(axes, keepdims=True) / count
    freedom = np.maximum(count - correction, 0)
    variance = np.square(values - mean).sum(axes, keepdims=True) / freedom

    @np.errstate(all="ignore")
    def pull_back(grad_variance: np.ndarray, grad_mean: np.ndarray) -> list[np.ndarray]:
        slope = np.where(np.isfinite(mean), grad_variance.reshape(mean.shape) * 2 / freedom, nan)
        return [
            (slope * (values - mean) + grad_mean.reshape(mean.shape) / count).astype(np.float64)
        ]

    moments = [np.asarray(moment, np.float64) for moment in (variance, mean)]
    return [moment if keepdim else moment.squeeze(axes) for moment in moments], pull_back


@np.errstate(all="ignore")
def _magnitudes(input: np.ndarray, *args: Any, **kwargs: Any) -> Expected:
    """Returns the outputs' magnitudes.

    The variance's terms are all positive, so it is its own magnitude. Gradients keep torch's
    tolerance.
    """
    variance, _ = _oracle(input, *args, **kwargs)[0]
    return [variance, _oracle(abs(input), *args, **kwargs)[0][1]], None


def _samples() -> Iterator[Call]:
    for dtype in FLOATS:
        input = normal(5, 19, 43, dtype=dtype)
        for dim in (None, 2, 0, (0, 2)):
            yield Call(f"{name_of(dtype)} over {dim}", input, dim)
    for layout, input in layouts(normal(3, 9, 4, 17)):
        yield Call(f"{layout} per channel", input, (0, -1, 2), keepdim=True)
        yield Call(f"{layout} over channels", input, np.int64(1), correction=0)
    yield Call("long rows", normal(2, 40_001), 1)
    yield Call("long columns", normal(1_100, 21), 0)
    yield Call("no dims means all", normal(3, 4), [])
    yield Call("0-d", normal(), -1, correction=0)
    yield Call("0-d kept", normal(), keepdim=True)
    yield Call("rank 10", normal(*[2] * 10), (0, 2, 4, 6, 8))
    yield Call("fractional correction", normal(4, 6), 1, correction=2.5)
    yield Call("correction past N", torch.tensor([1.0, 3.0]), correction=3)
    yield Call("correction past N on a constant", torch.ones(2, 3), 1, correction=3)
    yield Call("nothing to reduce", normal(3, 0), 1)
    yield Call("no slices", normal(0, 3), 1)
    yield Call("constant", torch.full((3, 50), 0.1), 1)
    yield Call("a long constant", torch.full((100_003,), 1000.1))
    yield Call("terms that cancel", torch.cat([large := 1e4 * normal(2, 500), -large], 1), 1)
    extreme = torch.zeros(3, 1000)
    extreme[0, 0], extreme[1, 500], extreme[2] = 1e20, -1e20, 3e38
    yield Call("squares and sums past float32", extreme, 1)
    damaged = normal(6, 20)
    damaged[0, 0], damaged[1, 7], damaged[2, 0], damaged[3, 19] = nan, inf, -inf, nan
    damaged[4, 3], damaged[4, 4] = inf, -inf
    yield Call("rows with NaN and inf", damaged, 1)
    yield Call("columns with NaN and inf", damaged, 0)


def _bad_calls() -> Iterator[BadCall]:
    x = normal(2, 3)
    yield BadCall(Call("dim too high", x, 2), IndexError, r"dim .*\[-2, 1\], got 2")
    yield BadCall(Call("dim of a 0-d", x[0, 0], 1), IndexError, r"dim .*\[-1, 0\], got 1")
    yield BadCall(Call("one dim twice", x, (1, -1)), ValueError, r"dim .*twice, got \[1, -1\]")
    yield BadCall(Call("bool dim", x, True), TypeError, "dim .*got True")
    yield BadCall(Call("integers", x.long()), TypeError, "input .*got torch.int64")
    yield BadCall(Call("complex", x.to(torch.cfloat)), TypeError, "input .*got torch.complex64")
    yield BadCall(Call("negative correction", x, correction=-1), ValueError, "correction .*got -1")
    yield BadCall(Call("NaN correction", x, correction=nan), ValueError, "correction .*got nan")
    yield BadCall(Call("text correction", x, correction="1"), TypeError, "correction .*got '1'")


def _examples() -> Iterator[Call]:
    yield Call("two dims", normal(2, 2, 3, 4), (0, -1), correction=0.5)
    yield Call("one dim, kept", normal(2, 3, 4), 1, keepdim=True)
    yield Call("all dims", normal(3, 4))


def _workloads() -> Iterator[Call]:
    yield Call("small", normal(64, 256), 1)
    yield Call("rows", normal(8192, 768), 1)
    yield Call("columns", normal(8192, 768), 0)
    yield Call("all", normal(4096, 1024), (0, 1))
    yield Call("per channel", normal(32, 256, 56, 56), (0, 2, 3))


VAR_MEAN = Row(
    ascend_ops.var_mean,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    examples=_examples,
    magnitudes=_magnitudes,
    workloads=_workloads,
    peer=torch.var_mean,
)
