"""The row of ms_deform_attn. Its oracle weights every pixel by its distance to a sample."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ascend_ops
from ascend_ops.meta.checks import FLOATS
from ascend_ops.testing.table import BadCall, Call, Expected, Row, name_of, normal

Shapes = Sequence[tuple[int, int]]

PYRAMID = [(64, 84), (32, 42), (16, 21), (8, 11)]  # of a 512x672 image
_TWO_LEVELS = [(6, 7), (4, 5)]


def _tent(location: np.ndarray, size: int, real: type) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pixel's weight [..., size], and its derivative by the location.

    Positions are computed in the type `real`.
    """
    position = (location.astype(real) * real(size) - real(0.5)).astype(float)
    distance = np.where(np.isfinite(position), position, nan)[..., None] - np.arange(size)
    slope = 1.0 * ((distance >= -1) & (distance < 0)) - ((distance >= 0) & (distance < 1))
    return np.maximum(1 - abs(distance), 0), slope * size


@np.errstate(all="ignore")
def _oracle(
    value: np.ndarray,
    spatial_shapes: Any,
    sampling_locations: np.ndarray,
    attention_weights: np.ndarray,
    term: Any = np.positive,
) -> Expected:
    """`term` is applied to each factor, so `np.abs` gives the magnitudes."""
    real = np.float64 if value.dtype == np.float64 else np.float32
    images, _, heads, depth = value.shape
    queries = sampling_locations.shape[1]
    out, levels, end = np.zeros((images, queries, heads, depth)), [], 0
    for level, (height, width) in enumerate(spatial_shapes):
        pixels = slice(end, end := end + int(height * width))
        maps = term(value[:, pixels].astype(float)).reshape(images, height, width, heads, depth)
        weights = term(attention_weights[:, :, :, level].astype(float))
        rows, down = _tent(sampling_locations[:, :, :, level, :, 1], height, real)
        columns, across = _tent(sampling_locations[:, :, :, level, :, 0], width, real)
        shares = np.einsum("nqhp,nqhpy,nqhpx->nqhyx", weights, rows, columns)
        out += np.einsum("nqhyx,nyxhd->nqhd", shares, maps)
        levels.append((pixels, maps, weights, rows, columns, term(down), term(across)))

    def pull_back(grad: np.ndarray) -> list[np.ndarray]:
        grad = term(grad.astype(float)).reshape(out.shape)
        by_value, by_location, by_weight = (
            np.zeros(array.shape) for array in (value, sampling_locations, attention_weights)
        )
        for level, (pixels, maps, weights, rows, columns, down, across) in enumerate(levels):
            reached = map(np.nan_to_num, (rows, columns))  # a NaN sample touches no pixel
            shares = np.einsum("nqhp,nqhpy,nqhpx->nqhyx", weights, *reached)
            spread = np.einsum("nqhyx,nqhd->nyxhd", shares, grad)
            by_value[:, pixels] = spread.reshape(by_value[:, pixels].shape)
            products = np.einsum("nyxhd,nqhd->nqhyx", maps, grad)
            sampled = partial(np.einsum, "nqhyx,nqhpy,nqhpx->nqhp", products)
            by_weight[:, :, :, level] = sampled(rows, columns)
            by_location[:, :, :, level, :, 0] = weights * sampled(rows, across)
            by_location[:, :, :, level, :, 1] = weights * sampled(down, columns)
        return [by_value, by_location, by_weight]

    return [out.reshape(images, queries, heads * depth)], pull_back


def by_grid_sample(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Computes the attention as models usually do, as a peer for tests and benchmarks."""
    images, _, heads, depth = value.shape
    maps = value.permute(0, 2, 3, 1).split([height * width for height, width in shapes], -1)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
    samples = [
        torch.nn.functional.grid_sample(
            map.reshape(images * heads, depth, *shape), grids[:, :, level], align_corners=False
        )
        for level, (map, shape) in enumerate(zip(maps, shapes, strict=True))
    ]
    shares = weights.transpose(1, 2).flatten(0, 1).flatten(2)[:, None]
    sums = (torch.cat(samples, -1) * shares).sum(-1)
    return sums.view(images, heads * depth, -1).transpose(1, 2).contiguous()


def attention_call(
    name: str,
    shapes: Shapes = _TWO_LEVELS,
    *,
    images: int = 1,
    queries: int = 5,
    heads: int = 2,
    depth: int = 8,
    points: int = 3,
) -> Call:
    """Returns a call that samples on and around each level, away from kinks at pixel centres."""
    rng = np.random.default_rng(0)
    size = images, queries, heads, len(shapes), points
    extents = np.array(shapes, int).reshape(-1, 1, 2)[..., ::-1]
    positions = rng.integers(-2, extents + 1, (*size, 2)) + rng.uniform(0.1, 0.9, (*size, 2))
    locations = torch.from_numpy((positions + 0.5) / extents).float().contiguous()
    value = normal(images, sum(height * width for height, width in shapes), heads, depth)
    return Call(name, value, list(shapes), locations, normal(*size, seed=1) / 8)


def _samples() -> Iterator[Call]:
    for dtype in FLOATS:
        # CANN's operator needs at least 32 queries. 59 channels leave a remainder at every vector
        # width.
        for queries, depth in (33, 8), (3, 59):
            call = attention_call(f"{name_of(dtype)}, depth {depth}", queries=queries, depth=depth)
            yield call.with_tensors(tensor.to(dtype) for tensor in call.tensors)
    value, shapes, locations, weights = attention_call("", queries=32).args
    yield Call("as under autocast", value.bfloat16(), shapes, locations, weights.bfloat16())
    yield Call("a wider value", value.double(), shapes, locations.half(), weights)
    yield Call("shapes in a tensor", value, torch.tensor(shapes), locations, weights)
    yield Call("shapes in an array", value, np.array(shapes, np.int32), locations, weights)
    yield attention_call("few samples of large maps", [(20, 17)], images=2, queries=2, depth=16)
    yield attention_call("maps of one row, column and pixel", [(1, 5), (4, 1), (1, 1)], queries=32)
    yield attention_call("many points", queries=2, heads=1, depth=3, points=37)

    value, shapes, locations, weights = attention_call("", [(4, 8), (2, 2)], queries=32).args
    yield Call("centres and edges", value, shapes, (locations * 16).round() / 16, weights)
    broken = locations.clone()
    broken[0, :6, 0, 0, 0] = torch.tensor(
        [[nan, 0.5], [0.5, inf], [-inf, nan], [1e30, 0.5], [0.5, -1e30], [3e38, 0.5]]
    )
    yield Call("far locations, and some not finite", value, shapes, broken, weights)
    # The A2 has a kernel of its own for depths of 16 and 32 with an even number of points.
    for depth, points in (32, 4), (16, 6):
        call = attention_call(
            f"a DETR's sizes, depth {depth}", queries=32, depth=depth, points=points
        )
        yield call
    value, shapes, locations, weights = call.args
    locations = locations.clone()
    locations[0, :8, 0, 0, 0] = torch.cat([broken[0, :6, 0, 0, 0], torch.full((2, 2), 1e30)])
    yield Call("a DETR's sizes, and far locations", value, shapes, locations, weights)
    for name in ("images", "queries", "heads", "depth", "points"):
        yield attention_call(f"no {name}", **{name: 0})  # type: ignore[arg-type]
    yield attention_call("no levels", [])


def _bad_calls() -> Iterator[BadCall]:
    names = "value", "spatial_shapes", "sampling_locations", "attention_weights"
    good = dict(zip(names, attention_call("").args, strict=True))

    def bad(what: str, error: type[Exception], mentions: str, **changed: Any) -> BadCall:
        (name,) = changed
        call = Call(f"{name} {what}", *(good | changed).values())
        return BadCall(call, error, f"{name} .*{mentions}", needs_data=what.endswith("tensor"))

    value, shapes, locations, weights = good.values()
    yield bad("3-D", ValueError, r"got \[1, 62, 16\]", value=value.flatten(2))
    yield bad("integer", TypeError, "got torch.int32", value=value.int())
    for what, error, mentions, given in (
        ("too small", ValueError, r"62 pixels of value, got \[\(6, 7\)\]", shapes[:1]),
        ("too large, in a tensor", ValueError, r"62 pixels .*\(7, 8\)", torch.tensor(shapes) + 1),
        ("negative", ValueError, r"positive .*\(-6, -7\)", [(-6, -7), (4, 5)]),
        ("empty", ValueError, r"positive .*\(0, 3\)", [(62, 1), (0, 3)]),
        ("flat", ValueError, "pairs, got 6", [6, 7, 4, 5]),
        ("float", TypeError, "got 6.0", [(6.0, 7), (4, 5)]),
        ("missing", TypeError, "got NoneType", None),
        ("of float32", TypeError, "got torch.float32", torch.tensor(shapes).float()),
        ("1-D", ValueError, r"got \[4\]", torch.tensor(shapes).flatten()),
    ):
        yield bad(what, error, mentions, spatial_shapes=given)
    for what, error, mentions, given in (
        ("of one level", ValueError, r"got \[1, 5, 2, 1, 3, 2\]", locations[:, :, :, :1]),
        ("of one head", ValueError, r"got \[1, 5, 1, 2, 3, 2\]", locations[:, :, :1]),
        ("without y", ValueError, r"got \[1, 5, 2, 2, 3, 1\]", locations[..., :1]),
        ("integer", TypeError, "got torch.int64", locations.long()),
        ("array", TypeError, "got ndarray", locations.numpy()),
    ):
        yield bad(what, error, mentions, sampling_locations=given)
    yield bad("4-D", ValueError, r"got \[1, 5, 2, 6\]", attention_weights=weights.flatten(3))
    vast = value[:, :1].expand(1, 2**31, 2, 8), [(2**15, 2**15)] * 2
    yield BadCall(Call("2^31 pixels", *vast, locations, weights), ValueError, "got 2147483648")


def _examples() -> Iterator[Call]:
    # Tracing the second derivative takes seconds a level.
    yield attention_call("one level", [(6, 7)], images=2, queries=33)


def _workloads() -> Iterator[Call]:
    for name, queries in ("decoder", 300), ("encoder", 7144):
        yield attention_call(name, PYRAMID, queries=queries, heads=8, depth=32, points=4)


MS_DEFORM_ATTN = Row(
    ascend_ops.ms_deform_attn,
    _samples,
    _bad_calls,
    _oracle,
    exact=False,
    differentiable=("value", "sampling_locations", "attention_weights"),
    examples=_examples,
    magnitudes=partial(_oracle, term=np.abs),
    workloads=_workloads,
)
