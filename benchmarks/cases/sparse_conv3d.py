"""sparse_conv3d beside spconv's CPU build, and in training beside gathers and products in torch."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scans
import torch
from interfaces import Usage
from measure import Case
from spconv import pytorch as spconv
from torch import Tensor

import ascend_ops
from ascend_ops.sparse_conv3d import SPARSE_NEIGHBOURS
from ascend_ops.sparse_layers import converted_weights
from ascend_ops.testing import Call

Scene = tuple[Tensor, Sequence[int]]  # sites and spatial shape


def _block(side: int) -> Scene:
    return torch.ones(1, side, side, side).nonzero().int().contiguous(), [side] * 3


def _case(
    name: str,
    scene: Scene,
    inputs: int = 16,
    outputs: int = 16,
    kernel: int = 3,
    *,
    stride: int = 1,
    dtype: torch.dtype = torch.float32,
    our_shape: Sequence[int] = (),
) -> Case:
    """Both sides make their table in each call. `our_shape` is a grid too large for spconv."""
    (sites, shape), batch_size = scene, int(scene[0][:, 0].max()) + 1
    features, sizes = torch.randn(len(sites), inputs).to(dtype), (inputs, outputs, kernel)
    ours: torch.nn.Module
    if stride == 1:
        ours = ascend_ops.SubmanifoldConv3d(*sizes, bias=False)
        theirs = spconv.SubMConv3d(*sizes, bias=False)
    else:
        ours = ascend_ops.SparseConv3d(*sizes, stride, 1, bias=False)
        theirs = spconv.SparseConv3d(*sizes, stride, 1, bias=False)
    ours.load_state_dict(converted_weights(ours, theirs.state_dict(), "spconv"))
    ours.to(dtype)

    @torch.no_grad()
    def run_ours() -> Any:
        return ours(
            ascend_ops.SparseTensor(features, sites, our_shape or shape, batch_size)
        ).features

    @torch.no_grad()
    def run_theirs() -> Any:
        return theirs(spconv.SparseConvTensor(features.float(), sites, shape, batch_size))

    # spconv's sites are not sorted. The order is found once, outside the timing.
    order = None if stride == 1 else np.lexsort(run_theirs().indices.numpy().T[::-1])

    def in_our_order() -> Any:
        found = run_theirs().features.to(dtype)
        return found if order is None else found.index_select(0, torch.from_numpy(order))

    tolerance = max(1e-4, 8 * torch.finfo(dtype).eps)
    # The threads of spconv's scatter_add share two pointers, so a few of its sums are wrong.
    peers = {"spconv": in_our_order}
    return Case("sparse_conv3d", name, run_ours, peers, tolerance=tolerance, is_peer_racy=True)


def _training_case(name: str, scene: Scene, channels: int) -> Case:
    """spconv cannot train on a CPU. The peer is its method in plain torch, given the pairs."""
    (sites, shape), ones = scene, [1, 1, 1]
    features = torch.randn(len(sites), channels, requires_grad=True)
    weight = (torch.randn(channels, channels, 3, 3, 3) / channels).requires_grad_()
    grad = torch.randn(len(sites), channels) / 100
    table = SPARSE_NEIGHBOURS.op(sites, None, shape, None, [3, 3, 3], ones, ones, ones)
    pairs = [((column >= 0).nonzero()[:, 0], column[column >= 0]) for column in table.unbind(1)]

    def ours() -> Any:
        out, _ = ascend_ops.sparse_conv3d(features, sites, shape, weight, submanifold=True)
        return torch.autograd.grad(out, [features, weight], grad)

    def in_torch() -> Any:
        out = torch.zeros_like(grad)
        for (rows, sources), matrix in zip(pairs, weight.flatten(2).unbind(2), strict=True):
            out.index_add_(0, rows, features.index_select(0, sources) @ matrix.T)
        return torch.autograd.grad(out, [features, weight], grad)

    return Case("sparse_conv3d + backward", name, ours, {"torch": in_torch}, tolerance=1e-3)


def headline() -> Iterator[Case]:
    fine, coarse = scans.sites(107_000), scans.sites(53_000, 2)
    yield replace(_case("107,000 sites of 16", fine), targets={"peer": 8})
    yield replace(_case("53,000 sites of 64", coarse, 64, 64), targets={"peer": 2})
    yield _case("strided, 16 to 32", fine, 16, 32, stride=2)
    yield _training_case("107,000 sites of 16", fine, 16)
    yield _training_case("53,000 sites of 64", coarse, 64)


def tiny() -> Iterator[Case]:
    yield _case("tiny", _block(2), 4, 4)


def cliffs() -> Iterator[Case]:
    scene = scans.sites(30_000, 2)
    for inputs, outputs in (1, 1), (5, 16), (17, 33), (96, 20), (128, 128):
        yield _case(f"{inputs} to {outputs} channels", scene, inputs, outputs)
    yield _case("256 channels", scans.sites(4000, 8), 256, 256)
    yield _case("strided, 64 to 128", scene, 64, 128, stride=2)
    yield _case("5x5x5", scene, kernel=5)
    yield _case("a solid block", _block(32))
    yield _case("one cell", _block(1))
    yield _case("in random order", (scene[0][torch.randperm(30_000)], scene[1]))
    yield _case("a grid of 2^40 cells", scene, our_shape=[2**8, 2**16, 2**16])
    for dtype in torch.float16, torch.bfloat16:
        yield _case(str(dtype).removeprefix("torch."), scene, 32, 32, dtype=dtype)
    yield _training_case("5 channels", scene, 5)


def growth(factor: int) -> Iterator[Case]:
    yield _case("sites", scans.sites(107_000 * factor))
    yield _case("sites, strided", scans.sites(107_000 * factor), stride=2)


def usages() -> Iterator[Usage]:
    for name, count, channels in ("small", 250, 12), ("large", 13_000, 40):
        (sites, shape), features = scans.sites(count, 4), torch.randn(count, channels)
        ours = ascend_ops.SubmanifoldConv3d(channels, channels, 3, bias=False).requires_grad_(False)
        layer = spconv.SubMConv3d(channels, channels, 3, bias=False).requires_grad_(False)
        ours.load_state_dict(converted_weights(ours, layer.state_dict(), "spconv"))

        def theirs(
            features: Tensor, sites: Tensor, shape: Any, *_: Any, layer: Any = layer, **__: Any
        ) -> Any:
            return layer(spconv.SparseConvTensor(features, sites, shape, 1)).features, sites

        def module(*tensor: Any, ours: Any = ours) -> Any:
            return ours(ascend_ops.SparseTensor(*tensor, 1)).features, tensor[1]

        yield Usage(
            "sparse_conv3d",
            Call(name, features, sites, shape, ours.weight.detach(), submanifold=True),
            "spconv",
            theirs,
            has_gradient=False,
            can_be_traced=False,
            is_racy=True,
            module=functools.partial(module, features, sites, shape),
        )
