"""The fused routes of ms_deform_attn. They do not store the samples in memory."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ascend_ops.ms_deform_attn import MS_DEFORM_ATTN, MS_DEFORM_ATTN_BACKWARD
from ascend_ops.npu.fused.bilinear import (
    LANES,
    MOST_LEVELS,
    Layout,
    TableGradient,
    batches,
    even_block,
)
from ascend_ops.npu.fused.launch import fused_route, launch
from ascend_ops.shared.long_sums import MOST_TERMS_ON_NPU
from ascend_ops.shared.wide_results import computed_in

MOST_SAMPLES = 128  # per head; a plain float32 sum of this many is accurate enough


def _declines(
    tables: int, value: Tensor, spatial_shapes: Sequence[int], attention_weights: Tensor
) -> str | None:
    images, queries, heads, levels, points = attention_weights.shape
    if value.numel() == 0 or attention_weights.numel() == 0:
        return "it takes no empty tensor"
    if levels > MOST_LEVELS or levels * points > MOST_SAMPLES:
        return f"it takes up to {MOST_LEVELS} levels and {MOST_SAMPLES} samples a head"
    if value.shape[3] > MOST_TERMS_ON_NPU:
        return f"its backward would add over {MOST_TERMS_ON_NPU} channels for a sample"
    if max(attention_weights.numel(), images * queries * heads * value.shape[3]) >= 2**30:
        return "it takes under 2^30 samples, and as many results"
    return Layout(spatial_shapes, *value.shape[2:]).why_too_large(tables)


@fused_route(MS_DEFORM_ATTN, declines=partial(_declines, 1))
def _forward(
    out: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    layout = Layout(spatial_shapes, *value.shape[2:])
    for images in batches(len(value), layout.image_bytes):
        given = value[images], sampling_locations[images], attention_weights[images]
        _attend(out[images], layout, *given)


@fused_route(MS_DEFORM_ATTN_BACKWARD, declines=partial(_declines, 2))
def _backward(
    out: tuple[Tensor, ...],
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Sequence[int],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> None:
    layout = Layout(spatial_shapes, *value.shape[2:])
    for images in batches(len(value), 2 * layout.image_bytes):
        given = grad[images], value[images], sampling_locations[images], attention_weights[images]
        _attend_backward([result[images] for result in out], layout, *given)


def _attend(out: Tensor, layout: Layout, value: Tensor, *samples: Tensor) -> None:
    from ascend_ops.npu.fused.kernels.ms_deform_attn import attend

    table, queries = layout.table_of(value), out.shape[1]
    slabs = len(table) * table.shape[1]
    block = even_block(slabs, queries, LANES, table)
    items = slabs * math.ceil(queries / block)
    launch(attend, items, out, table, *_sampling(layout, *samples), slabs, block)


def _attend_backward(
    out: Sequence[Tensor], layout: Layout, grad: Tensor, value: Tensor, *samples: Tensor
) -> None:
    from ascend_ops.npu.fused.kernels.ms_deform_attn import attend_backward

    table = layout.table_of(value)
    by_table = TableGradient(layout, table)
    heads, _, parts, _ = division = by_table.division(grad.shape[1])
    with computed_in(torch.float32, out[1:]) as by_sample:
        tensors = by_table.copies, *by_sample, grad.contiguous(), table
        launch(attend_backward, heads * parts, *tensors, *_sampling(layout, *samples), *division)
    by_table.write(out[0])


def _sampling(layout: Layout, locations: Tensor, weights: Tensor) -> tuple[Any, ...]:
    """Returns the arguments that both kernels take."""
    _, queries, heads, levels, points = weights.shape
    samples = locations.float().contiguous(), weights.float().contiguous()
    return *samples, layout.shapes, layout.entries, queries, heads, layout.depth, levels, points
