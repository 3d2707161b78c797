"""The row of sparse_conv3d."""

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal


@np.errstate(all="ignore")
def _oracle(
    features: np.ndarray,
    sites: np.ndarray,
    spatial_shape: Any,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    submanifold: bool = False,
    size: Any = np.positive,
) -> Expected:
    """With `size=abs`, returns the magnitudes instead."""
    kernel = np.array(weight.shape[2:])
    step, pad, gap = (np.broadcast_to(each, 3) for each in (stride, padding, dilation))
    pad = gap * (kernel // 2) if submanifold else pad
    taps = np.pad(np.indices(weight.shape[2:]).reshape(3, -1).T * gap - pad, [(0, 0), (1, 0)])
    steps, targets = np.array([1, *step]), sites.astype(np.int64)
    if not submanifold:
        last = (np.array(spatial_shape) + 2 * pad - gap * (kernel - 1) - 1) // step
        found, rest = np.divmod((targets[:, None] - taps).reshape(-1, 4), steps)
        is_site = (rest == 0).all(1) & (found >= 0).all(1) & (found[:, 1:] <= last).all(1)
        targets = np.unique(found[is_site], axis=0)
    row_of = {tuple(site): row for row, site in enumerate(sites.tolist())}
    places = (targets[:, None] * steps + taps).reshape(-1, 4).tolist()
    table = np.array([row_of.get(tuple(at), -1) for at in places], int).reshape(-1, len(taps))

    padded = np.pad(size(features.astype(float)), [(0, 1), (0, 0)])
    filters = size(weight.astype(float)).reshape(*weight.shape[:2], len(taps))
    out = np.einsum("mkc,ock->mo", padded[table], filters)

    @np.errstate(all="ignore")
    def pull_back(grad: np.ndarray) -> list[Any]:
        grad = size(grad.astype(float))
        spread = np.zeros((len(padded), len(taps), len(weight)))
        spread[table, np.arange(len(taps))] = grad[:, None]
        by_row = np.einsum("nko,ock->nc", spread, filters)
        by_weight = np.einsum("mo,mkc->ock", grad, padded[table]).reshape(weight.shape)
        return [by_row[:-1], by_weight, None if bias is None else grad.sum(0)]

    targets = targets.astype(np.int64 if sites.dtype == np.int64 else np.int32)
    return [out if bias is None else out + size(bias), targets], pull_back


def random_sites(count: int, grid: tuple[int, ...], seed: int = 0) -> Tensor:
    """Returns distinct int32 rows within `grid`, which is (batch size, depth, height, width)."""
    cells = np.random.default_rng(seed).choice(np.prod(grid), count, replace=False)
    return torch.from_numpy(np.stack(np.unravel_index(cells, grid), 1)).int()


def random_call(
    name: str,
    count: int = 40,
    grid: tuple[int, ...] = (2, 4, 5, 6),
    channels: tuple[int, int] = (5, 7),
    kernel: tuple[int, int, int] = (3, 3, 3),
    *,
    dtype: torch.dtype = torch.float32,
    plain: bool = False,
    **settings: Any,
) -> Call:
    """Returns a random call. `channels` is (input, output), and a `plain` call has no bias."""
    weight = normal(channels[1], channels[0], *kernel, dtype=dtype, seed=1)
    if not plain:
        settings["bias"] = normal(channels[1], dtype=dtype, seed=2)
    features = normal(count, channels[0], dtype=dtype)
    return Call(name, features, random_sites(count, grid), grid[1:], weight, **settings)


def _changed(call: Call, name: str, place: int, change: Any) -> Call:
    """Returns the call with `change` applied to features, sites, spatial_shape or weight."""
    args = list(call.args)
    args[place] = change(args[place])
    return Call(name, *args, **call.kwargs)


def _with_element(index: Any, value: Any) -> Any:
    def change(tensor: Tensor) -> Tensor:
        tensor = tensor.clone()
        tensor[index] = torch.as_tensor(value)
        return tensor

    return change


def _samples() -> Iterator[Call]:
    for dtype in FLOATS:
        yield random_call(name_of(dtype), dtype=dtype, submanifold=True)
    strided = random_call("strided", stride=2, padding=1)
    yield strided
    yield random_call("growing, with no bias", 9, plain=True, padding=1)
    yield random_call(
        "uneven steps",
        60,
        (3, 5, 9, 11),
        kernel=(1, 2, 4),
        stride=(3, 1, 2),
        padding=(0, 3, 1),
        dilation=[1, 3, 2],
    )
    yield random_call("NumPy steps", stride=np.int32(2), padding=np.array([1, 0, 2]))
    yield random_call(
        "dilated submanifold",
        90,
        kernel=(1, 3, 5),
        dilation=(1, 2, 1),
        padding=(0, 2, 0),
        submanifold=True,
    )
    yield random_call("a full grid", 600, (1, 6, 10, 10), (16, 16), submanifold=True)
    yield random_call("many channels", 11, (1, 1, 4, 4), (131, 70), (1, 3, 1), submanifold=True)
    yield _changed(strided, "int64 sites", 1, Tensor.long)
    yield _changed(strided, "uint8 sites", 1, Tensor.byte)
    corner = torch.tensor([300, 37, 2**18 - 5, 2**18 - 6], dtype=torch.int32)
    far = _changed(strided, "", 1, lambda sites: sites + corner)
    yield _changed(far, "keys past 32 bits", 2, lambda _: (41, 2**18, 2**18))
    kept = random_call("", submanifold=True)
    yield _changed(kept, "NaN in a row", 0, _with_element((0, 1), nan))
    yield _changed(kept, "an infinite weight", 3, _with_element((1, 2, 0, 1, 2), inf))
    yield random_call("no sites", 0, submanifold=True)
    yield random_call("no sites, strided", 0, stride=2)
    missed = random_call("", 1, kernel=(1, 1, 1), stride=2)
    yield _changed(missed, "no window holds a site", 1, torch.ones_like)
    yield random_call("no outputs", channels=(5, 0), submanifold=True)
    yield random_call("no inputs", channels=(0, 3), submanifold=True)


def _bad_calls() -> Iterator[BadCall]:
    good = random_call("", submanifold=True)
    for name, place, change, error, mentions in (
        ("1-d features", 0, lambda x: x[:, 0], ValueError, r"features .*got \[40\]"),
        ("a row too few", 0, lambda x: x[1:], ValueError, r"features .*\[40, C\].*got \[39, 5\]"),
        ("integer features", 0, Tensor.long, TypeError, "features .*got torch.int64"),
        ("float sites", 1, Tensor.float, TypeError, "sites .*got torch.float32"),
        ("no batch index", 1, lambda x: x[:, 1:], ValueError, r"sites .*got \[40, 3\]"),
        ("a list of sites", 1, lambda x: [[0, 0, 0, 0]], TypeError, "sites .*got list"),
        ("a 2-d grid", 2, lambda x: x[1:], ValueError, r"spatial_shape .*got \[5, 6\]"),
        ("an empty grid", 2, lambda x: (4, 0, 6), ValueError, r"spatial_shape .*got \[4, 0, 6\]"),
        ("a vast grid", 2, lambda x: [2**16] * 3, ValueError, r"spatial_shape .*keys.*got \[65536"),
        ("spconv's weight", 3, lambda x: x.movedim(1, 4), ValueError, r"weight .*\[7, 3, 3, 3, 5"),
        ("weight's dtype", 3, Tensor.half, TypeError, "weight .*got torch.float16"),
        ("bias's size", 3, lambda x: x[1:], ValueError, r"bias .*\[6\], got \[7\]"),
        ("no taps", 3, lambda x: x[:, :, :0], ValueError, r"kernel_size .*got \[0, 3, 3\]"),
        ("an even kernel", 3, lambda x: x[..., 1:], ValueError, r"odd .*got \[3, 3, 2\]"),
    ):
        yield BadCall(_changed(good, name, place, change), error, mentions)
    for name, value, error, mentions in (
        ("stride", 0, ValueError, r"\[0, 0, 0\]"),
        ("stride", 2, ValueError, r"\[2, 2, 2\]"),
        ("padding", 2, ValueError, r"\[2, 2, 2\]"),
        ("padding", (0, -1, 0), ValueError, r"\[0, -1, 0\]"),
        ("padding", "same", TypeError, "'same'"),
        ("dilation", (1, 1), ValueError, r"\[1, 1\]"),
    ):
        call = Call(f"{name} {value}", *good.args, **good.kwargs, **{name: value})
        yield BadCall(call, error, f"{name} .*got {mentions}")
    small = Call("a small grid", *good.args, dilation=2)
    yield BadCall(small, ValueError, r"spatial_shape .*kernel \[3, 3, 3\].*got \[4, 5, 6\]")


def _examples() -> Iterator[Call]:
    call = random_call("", 23, (2, 3, 4, 5))
    yield Call("submanifold", *call.args, call.kwargs["bias"], submanifold=True)
    yield random_call("strided", 23, (2, 3, 4, 5), plain=True, stride=2, padding=1)


def _workloads() -> Iterator[Call]:
    yield random_call("the first stage", 60_000, (1, 4, 250, 250), (16, 16), submanifold=True)
    yield random_call("a strided layer", 30_000, (1, 4, 150, 150), (32, 64), stride=2, padding=1)


SPARSE_CONV3D = Row(
    ascend_ops.sparse_conv3d,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    differentiable=["features", "weight", "bias"],
    examples=_examples,
    workloads=_workloads,
    magnitudes=lambda *args, **kwargs: _oracle(*args, **kwargs, size=abs),
    sized_by_data=True,
)
