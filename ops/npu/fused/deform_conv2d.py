"""The fused routes of deform_conv2d. Kernels take the samples, and aclnn multiplies matrices."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.deform_conv2d import DEFORM_CONV2D, DEFORM_CONV2D_BACKWARD
from ascend_ops.npu.deform_conv2d import LONGEST
from ascend_ops.npu.fused.bilinear import (
    LANES,
    Layout,
    TableGradient,
    batches,
    scratch_for_images,
    shared_division,
)
from ascend_ops.npu.fused.launch import SCRATCH_BYTES, fused_route, launch, unspecialized
from ascend_ops.shared.deform_reference import count_offset_groups
from ascend_ops.shared.long_sums import MOST_TERMS_ON_NPU
from ascend_ops.shared.wide_results import computed_in

_RUN = 128  # pixels summed by one matrix product, which bounds its rounding error


class _Plan:
    """Splits a call into batches of images, or spans of one image's pixels, to fit in memory."""

    def __init__(self, input: Tensor, offset: Tensor, weight: Tensor, backward: bool) -> None:
        channels, groups = input.shape[1], count_offset_groups(offset, weight)
        self.layout = Layout(input.shape[2:], groups, channels // groups)
        self.images, self.pixels = len(input), math.prod(offset.shape[2:])
        self.tables = 2 if backward else 1
        # A run needs memory for the columns and for the results or their gradients. In the backward
        # it also needs memory for its matrix product.
        floats = _RUN * (channels * math.prod(weight.shape[2:]) + 2 * len(weight))
        self.run_bytes = 4 * (floats + backward * weight.numel())
        copies = math.prod(input.shape[1:]) + 3 * math.prod(offset.shape[1:])
        self.fixed_bytes = self.tables * self.layout.image_bytes + 4 * copies

    def batches(self) -> Iterator[slice]:
        runs = math.ceil(self.pixels / _RUN)
        return batches(self.images, self.fixed_bytes + runs * self.run_bytes)

    def spans(self) -> Iterator[slice]:
        room = max(scratch_for_images() - self.fixed_bytes, SCRATCH_BYTES // 4)
        step = _RUN * max(room // self.run_bytes, 1)
        for start in range(0, self.pixels, step):
            yield slice(start, min(start + step, self.pixels))


def _declines(
    backward: bool,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> str | None:
    steps = *stride, *padding, *dilation
    if input.numel() == 0 or weight.numel() == 0:
        return "it takes no empty tensor"
    if max(*input.shape[2:], *offset.shape[2:], *steps, math.prod(weight.shape[2:])) > LONGEST:
        return f"it takes no side or step over {LONGEST}, and no more taps"
    for_a_sample = max(input.shape[1], len(weight)) if backward else 0
    if max(math.prod(weight.shape[1:]), for_a_sample) > MOST_TERMS_ON_NPU:
        return f"it would add over {MOST_TERMS_ON_NPU} terms for an output or a sample"
    plan = _Plan(input, offset, weight, backward)
    if plan.run_bytes > SCRATCH_BYTES or math.prod(offset.shape[1:]) >= 2**30:
        return f"it takes under 2^30 offsets an image, and {SCRATCH_BYTES} bytes for {_RUN} pixels"
    return plan.layout.why_too_large(plan.tables)


class _Samples:
    """The bilinear samples of a batch of images."""

    def __init__(
        self,
        layout: Layout,
        images: slice,
        input: Tensor,
        offset: Tensor,
        weight: Tensor,
        mask: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
    ) -> None:
        self.layout, self.taps = layout, math.prod(weight.shape[2:])
        self.table = layout.table_of(input[images].flatten(2).mT)
        offsets = offset[images].float().contiguous()
        masks = offsets if mask is None else mask[images].float().contiguous()
        of_output, of_kernel = (offset.shape[3], *stride), (weight.shape[3], *dilation)
        geometry = tuple(map(unspecialized, (of_output, of_kernel, padding, input.shape[2:])))
        sizes = layout.entries, layout.heads, layout.depth, self.taps, math.prod(offset.shape[2:])
        self.arguments = self.table, offsets, masks, geometry, int(mask is not None), *sizes

    def columns(self, span: slice, run: int) -> Tensor:
        """Returns the column matrix for `span`, as [images * runs, channels * taps, run]."""
        from ascend_ops.npu.fused.kernels.deform_conv2d import fill_columns

        (images, slabs, *_), runs = self.table.shape, math.ceil((span.stop - span.start) / run)
        rows = self.layout.heads * self.layout.depth * self.taps
        columns = self.table.new_empty(images * runs, rows, run)
        items = images * slabs * math.ceil(runs * run / LANES)
        sizes = span.start, span.stop, images * slabs, run
        launch(fill_columns, items, columns, *self.arguments, *sizes)
        return columns

    def spread(
        self,
        by_table: TableGradient | None,
        by_offset: Tensor | None,
        by_mask: Tensor | None,
        by_column: Tensor,
        span: slice,
    ) -> None:
        from ascend_ops.npu.fused.kernels.deform_conv2d import spread_columns

        pixels = span.stop - span.start
        if by_table:
            division = by_table.division(pixels)
        else:
            division = shared_division(len(self.table) * self.layout.heads, pixels, by_column)
        results = by_table and by_table.copies, by_offset, by_mask
        targets = [by_column if result is None else result for result in results]
        sizes = span.start, span.stop, *(int(result is not None) for result in results), *division
        items = division[0] * division[2]
        launch(spread_columns, items, *targets, by_column, *self.arguments, *sizes)


def _matrices(input: Tensor, weight: Tensor) -> Tensor:
    """Returns the weight as [groups, output channels, input channels * taps]."""
    return weight.float().flatten(1).unflatten(0, (input.shape[1] // weight.shape[1], -1))


@fused_route(DEFORM_CONV2D, declines=partial(_declines, False))
def _forward(
    out: Tensor, input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, **rest: Any
) -> None:
    plan, matrices = _Plan(input, offset, weight, backward=False), _matrices(input, weight)

    def convolve(samples: _Samples, span: slice, target: Tensor) -> None:
        columns = samples.columns(span, span.stop - span.start)
        results = (matrices @ columns.unflatten(1, (len(matrices), -1))).flatten(1, 2)
        if bias is None:
            target.copy_(results)
        else:
            torch.add(results, bias[:, None], out=target)

    for images in plan.batches():
        samples = _Samples(plan.layout, images, input, offset, weight, **rest)
        for span in plan.spans():
            convolve(samples, span, out[images].flatten(2)[:, :, span])
        del samples  # frees its memory before the next batch


@fused_route(DEFORM_CONV2D_BACKWARD, declines=partial(_declines, True))
def _backward(
    out: Sequence[Tensor],
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    wanted: Sequence[bool],
    **rest: Any,
) -> None:
    plan, matrices = _Plan(input, offset, weight, backward=True), _matrices(input, weight)
    by_weight = None
    for images in plan.batches():
        samples = _Samples(plan.layout, images, input, offset, weight, **rest)
        grads = grad[images].float().flatten(2).unflatten(1, (len(matrices), -1))
        for span in plan.spans() if wanted[2] else ():
            part = _weight_gradient(samples, grads, span)
            by_weight = part if by_weight is None else by_weight.add_(part)
        if wanted[0] or wanted[1] or wanted[3]:
            by_table = TableGradient(plan.layout, samples.table) if wanted[0] else None
            places = [place for place in (1, 3) if wanted[place]]
            with computed_in(torch.float32, [out[place][images] for place in places]) as wide:
                by_offset, by_mask = map(dict(zip(places, wide, strict=True)).get, (1, 3))
                for span in plan.spans():
                    by_column = (matrices.mT @ grads[..., span]).contiguous()
                    samples.spread(by_table, by_offset, by_mask, by_column, span)
                    del by_column
            if by_table:
                by_table.write(out[0][images].flatten(2).mT)
            del by_table
        del samples  # frees its memory before the next batch
    if by_weight is not None:
        out[2].copy_(by_weight.view(weight.shape))


def _weight_gradient(samples: _Samples, grads: Tensor, span: slice) -> Tensor:
    """Returns the weight's gradient from `span`. `grads` is [images, groups, outputs, pixels]."""
    pixels = span.stop - span.start
    run, grads = min(pixels, _RUN), grads[..., span]
    padded = F.pad(grads, (0, -pixels % run)) if pixels % run else grads
    in_runs = padded.unflatten(3, (-1, run)).permute(0, 3, 1, 2, 4).flatten(0, 2)
    columns = samples.columns(span, run).view(len(in_runs), -1, run)
    return torch.bmm(in_runs, columns.mT).unflatten(0, (-1, grads.shape[1])).sum(0)
