"""The row of bev_pool. Its oracle stores every product."""

from collections.abc import Iterator
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.rows.scatter_rows import random_index
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal

_NAMES = "depth", "features", "depth_index", "feature_index", "cell_index", "cells"


def _added(rows: int, index: np.ndarray, terms: np.ndarray) -> np.ndarray:
    sums = np.zeros((rows, *terms.shape[1:]), np.longdouble)
    np.add.at(sums, index, terms.astype(np.longdouble))
    return sums.astype(float)


@np.errstate(all="ignore")
def _oracle(
    depth: np.ndarray | None,
    features: np.ndarray,
    depth_index: Any,
    feature_index: np.ndarray,
    cell_index: np.ndarray,
    cells: int,
    term: Any = np.positive,
) -> Expected:
    """`term` is applied to each factor."""
    listed = cell_index >= 0
    cell, feature = cell_index[listed], feature_index[listed]
    rows = term(features.astype(float))[feature]
    weights = 1.0 if depth is None else term(depth.astype(float))[depth_index[listed], None]

    @np.errstate(all="ignore")
    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        grads = term(grad.astype(float))[cell]
        by_features = _added(len(features), feature, weights * grads)
        if depth is None:
            return [by_features]
        return [_added(len(depth), depth_index[listed], (rows * grads).sum(1)), by_features]

    return [_added(cells, cell, weights * rows)], pull_back


def pool_call(
    name: str, points: int = 60, channels: int = 3, depths: int = 50, rows: int = 7, cells: int = 9
) -> Call:
    """Some points are skipped or share a weight, and the last cell is empty."""
    return Call(
        name,
        normal(depths, seed=1),
        normal(rows, channels),
        random_index(points, 0, max(depths, 1), seed=1),
        random_index(points, 0, max(rows, 1), seed=2),
        random_index(points, -2, cells - 1),
        cells,
    )


def _samples() -> Iterator[Call]:
    depth, features, *indices, cells = pool_call("", channels=91).args  # a remainder at every width
    for dtype in FLOATS:
        yield Call(name_of(dtype), depth.to(dtype), features.to(dtype), *indices, cells)
    yield Call("as under autocast", depth, features.half(), *indices, cells)
    yield Call("a narrower depth", depth.bfloat16(), features, *indices, cells)
    yield Call("no depth", None, features, None, *indices[1:], cells)
    # The fused route has a variant for each of three ranges of channels, and `tune` must see each.
    yield pool_call("97 channels", points=9, channels=97, rows=3, cells=3)
    for channels in 2, 97:
        _, features, _, *points = pool_call("", points=9, channels=channels, rows=3, cells=3).args
        yield Call(f"no depth, {channels} channels", None, features, None, *points)

    depth, features, weight, feature, cell, cells = pool_call("", channels=16).args
    yield Call("int32", depth, features, weight.int(), feature.int(), cell.int(), np.int64(cells))
    yield Call("mixed indices, many cells", depth, features, weight.int(), feature, cell * 99, 900)
    astray = (index.masked_fill(cell < 0, far) for index, far in ((weight, -5), (feature, 2**40)))
    yield Call("skipped points that point anywhere", depth, features, *astray, cell, cells)
    depth, features = depth.clone(), features.clone()
    depth[0], features[0, 0], features[-1, 1] = nan, inf, nan
    yield Call("values not finite", depth, features, weight, feature, cell, cells)
    yield pool_call("one long cell", points=13_000, channels=2, depths=3, rows=2, cells=2)
    yield pool_call("no points", points=0)
    yield pool_call("no channels", channels=0)
    yield pool_call("nothing but skipped points", depths=0, rows=0, cells=0)


def _bad_calls() -> Iterator[BadCall]:
    good = dict(zip(_NAMES, pool_call("").args, strict=True))
    depth, features, index, *_ = good.values()
    for name, what, given, error, mentions in (
        ("depth", "2-D", depth.view(5, 10), ValueError, r"got \[5, 10\]"),
        ("depth", "alone None", None, ValueError, "got None for depth alone"),
        ("depth_index", "alone None", None, ValueError, "got None for depth_index alone"),
        ("depth_index", "short", index[1:], ValueError, r"\[60\], got \[59\]"),
        ("features", "3-D", features[None], ValueError, r"got \[1, 7, 3\]"),
        ("features", "integer", features.long(), TypeError, "got torch.int64"),
        ("feature_index", "None", None, TypeError, "got NoneType"),
        ("cell_index", "float", index.float(), TypeError, "got torch.float32"),
        ("cells", "2^31", 2**31, ValueError, "got 2147483648"),
    ):
        call = Call(f"{name} {what}", *(good | {name: given}).values())
        yield BadCall(call, error, f"{name} .*{mentions}")


def _examples() -> Iterator[Call]:
    yield pool_call("few points", points=9, channels=2, depths=6, rows=3, cells=4)


def _workloads() -> Iterator[Call]:
    yield pool_call("six cameras", 400_000, channels=80, depths=500_000, rows=4224, cells=16_384)


BEV_POOL = Row(
    ascend_ops.bev_pool,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    differentiable=("depth", "features"),
    examples=_examples,
    magnitudes=partial(_oracle, term=np.abs),
    workloads=_workloads,
)
