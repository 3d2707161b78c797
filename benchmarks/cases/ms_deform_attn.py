"""ms_deform_attn beside the grid_sample form, in torch and OpenVINO; and inside whole models."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from inputs import OTHER_DTYPES
from interfaces import Usage
from measure import Case, Contender
from openvino import opset13 as ov
from openvino_peer import openvino_graph
from torch import Tensor

import ascend_ops
from ascend_ops.testing import Call
from ascend_ops.testing.rows.ms_deform_attn import PYRAMID, Shapes, by_grid_sample

RT_DETR = [(80, 80), (40, 40), (20, 20)]


def _in_openvino(shapes: Shapes, value: Any, locations: Any, weights: Any) -> Any:
    images, _, heads, depth = value.shape
    _, queries, _, levels, points = weights.shape
    pairs = images * heads

    def arranged(node: Any, order: list[int], *sizes: int) -> Any:
        return ov.reshape(ov.transpose(node, order), sizes, False)

    maps = ov.variadic_split(value, 1, [height * width for height, width in shapes])
    grids = ov.split(ov.subtract(ov.multiply(locations, np.float32(2)), np.float32(1)), 3, levels)
    samples = [
        ov.grid_sample(
            arranged(maps.output(level), [0, 2, 3, 1], pairs, depth, *shape),
            arranged(grids.output(level), [0, 2, 1, 3, 4, 5], pairs, queries, points, 2),
            {"align_corners": False, "mode": "bilinear", "padding_mode": "zeros"},
        )
        for level, shape in enumerate(shapes)
    ]
    shares = arranged(weights, [0, 2, 1, 3, 4], pairs, 1, queries, levels * points)
    sums = ov.reduce_sum(ov.multiply(ov.concat(samples, 3), shares), 3)
    return ov.transpose(ov.reshape(sums, [images, heads * depth, queries], False), [0, 2, 1])


def attention_case(
    name: str,
    shapes: Shapes = PYRAMID,
    queries: int = 7144,
    *,
    images: int = 1,
    heads: int = 8,
    depth: int = 32,
    points: int = 4,
    backward: bool = False,
    prepare: Any = lambda tensor: tensor,
) -> Case:
    """Samples are spread evenly over the maps, which is the worst case for the caches."""
    size = images, queries, heads, len(shapes), points
    value = torch.randn(images, sum(height * width for height, width in shapes), heads, depth)
    # On a grid that avoids the kinks, where rounding would decide the slope.
    locations = (torch.randint(2**14, (*size, 2)) + 0.5) / 2**14
    weights = torch.randn(size).flatten(3).softmax(3).view(size)
    value, weights = prepare(value), prepare(weights)
    wide = torch.promote_types(value.dtype, torch.float32)
    inputs = [tensor.requires_grad_(backward) for tensor in (value, locations.to(wide), weights)]
    grad = torch.randn(images, queries, heads * depth, dtype=value.dtype)

    def theirs(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
        # grid_sample wants locations in the maps' dtype, which 16 bits would round.
        return by_grid_sample(value.to(wide), shapes, locations, weights).to(value.dtype)

    def run(attend: Any) -> Any:
        out = attend(inputs[0], shapes, *inputs[1:])
        return torch.autograd.grad(out, inputs, grad) if backward else out

    peers: dict[str, Contender] = {"torch": partial(run, theirs)}
    if not backward and value.dtype == torch.float32 and value.is_contiguous():
        peers["openvino"] = openvino_graph(partial(_in_openvino, shapes), inputs)
    operator = "ms_deform_attn + backward" if backward else "ms_deform_attn"
    tolerance = 1e-3 if value.itemsize > 2 else 2e-2
    return Case(operator, name, partial(run, ascend_ops.ms_deform_attn), peers, tolerance=tolerance)


def headline() -> Iterator[Case]:
    for backward in (False, True):
        yield replace(attention_case("encoder", backward=backward), targets={"peer": 5})


def tiny() -> Iterator[Case]:
    yield attention_case("tiny", [(2, 2)], 1, heads=1, depth=8, points=1)


def cliffs() -> Iterator[Case]:
    for backward in (False, True):
        case = partial(attention_case, backward=backward)
        yield case("decoder", RT_DETR, 300)
        yield case("many images", [(8, 8), (4, 4)], 80, images=64)
        yield case("one head of 256", queries=2000, heads=1, depth=256)
        yield case("depth 3", queries=2000, depth=3)
        yield case("depth 20, 9 points", queries=1000, depth=20, points=9)
        yield case("one large map", [(200, 336)], 20_000, heads=4)
        yield case("transposed", queries=2000, prepare=lambda t: t.mT.contiguous().mT)
        for name, dtype in OTHER_DTYPES.items():
            yield case(name, queries=2000, prepare=partial(Tensor.to, dtype=dtype))


def growth(factor: int) -> Iterator[Case]:
    for backward in (False, True):
        yield attention_case("images", images=2 * factor, backward=backward)


def detector() -> Iterator[Case]:
    """transformers' models at their default sizes, with random weights, on one image."""
    resnet = {"model_type": "resnet", "out_indices": [2, 3, 4]}
    for training in (False, True):
        yield _model_case("deformable_detr", (512, 672), training, backbone_config=resnet)
        yield _model_case("rt_detr", (640, 640), training)


def _model_case(kind: str, size: tuple[int, int], training: bool, **settings: Any) -> Case:
    from transformers import AutoConfig, AutoModel

    image = torch.randn(1, 3, *size)

    def contender() -> Contender:
        torch.manual_seed(0)
        # In training mode throughout, so that batch norm keeps untrained activations in range.
        model = AutoModel.from_config(AutoConfig.for_model(kind, dropout=0.0, **settings)).train()

        @torch.set_grad_enabled(training)
        def step() -> Tensor:
            hidden: Tensor = model(image).last_hidden_state
            if training:
                model.zero_grad()
                hidden[..., 0].sum().backward()
            return hidden.detach()

        return step

    ascend_ops.patch_transformers()
    ours = contender()
    ascend_ops.unpatch_transformers()
    mode = "training step" if training else "inference"
    return Case(kind, mode, ours, {"unpatched": contender()}, tolerance=1e-3)


def usages() -> Iterator[Usage]:
    sizes = ("small", [(10, 12), (5, 6)], 30), ("large", [(60, 76), (30, 38), (15, 19)], 3000)
    for name, shapes, queries in sizes:
        value = torch.randn(2, sum(height * width for height, width in shapes), 6, 24)
        size = 2, queries, 6, len(shapes), 3
        locations = (torch.randint(2**14, (*size, 2)) + 0.5) / 2**14
        call = Call(name, value, shapes, locations, torch.rand(size))
        yield Usage("ms_deform_attn", call, "torch", by_grid_sample)
