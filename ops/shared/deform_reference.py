"""deform_conv2d and its gradients in stock operators. This is also the stock route on the NPU.

The output positions of all images are processed in chunks. No value is read on the host.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library.precision import compute_dtype
from ascend_ops.shared.bilinear import bilinear_taps
from ascend_ops.shared.long_sums import (
    PairwiseSum,
    add_at,
    matrix_product,
    product_in_runs,
    sum_dtype,
)
from ascend_ops.shared.roi_taps import as_rows, from_rows

_CHUNK_ELEMENTS = 2**22
_GEOMETRY_ELEMENTS = 8  # a sample's taps take as much memory as this many channels


class _Chunk(NamedTuple):
    """The samples of a range of output positions.

    Each of `rows` is [outputs, offset groups, taps]. `weights` and `mask` have an extra last
    dimension of size 1.
    """

    outputs: slice
    rows: list[Tensor]  # rows of the pixel table, for each of the four bilinear taps
    weights: list[Tensor]
    mask: Tensor | None

    def masked(self, values: Tensor) -> Tensor:
        return values if self.mask is None else values * self.mask

    def values(self, table: Tensor) -> Iterator[Tensor]:
        for rows in self.rows:
            yield table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])

    def blend(self, values: Any) -> Tensor:
        return functools.reduce(torch.add, map(torch.mul, values, self.weights))


def reference(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, **sampling: Any
) -> Tensor:
    if len(input) == 0 or len(weight) == 0:
        return input.new_zeros(len(input), len(weight), *offset.shape[2:])
    table, matrices = _table(input, offset, weight), _matrices(input, weight)
    results = []
    for chunk in _chunks(input, offset, weight, **sampling):
        columns = _columns(chunk.masked(chunk.blend(chunk.values(table))), len(matrices))
        results.append(matrix_product(columns, matrices.mT).transpose(0, 1).flatten(1))
    out = torch.cat(results)
    return from_rows(out if bias is None else out + bias, len(input), offset.shape[2:])


def backward_reference(
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    wanted: Sequence[bool],
    **sampling: Any,
) -> tuple[Tensor, ...]:
    if len(input) == 0:
        shapes = input.shape, offset.shape, weight.shape, offset[:, ::2].shape
        return tuple(
            input.new_zeros(s if want else 0) for s, want in zip(shapes, wanted, strict=True)
        )
    table, matrices = _table(input, offset, weight), _matrices(input, weight)
    groups, outputs, _ = matrices.shape
    grads = as_rows(grad).to(table.dtype).unflatten(1, (groups, outputs)).transpose(0, 1)
    by_pixel, by_weight, by_offset, by_mask = None, PairwiseSum(), [], []
    for chunk in _chunks(input, offset, weight, **sampling):
        share = grads[:, chunk.outputs]
        if wanted[2]:
            columns = _columns(chunk.masked(chunk.blend(chunk.values(table))), groups)
            by_weight.add(product_in_runs(share.mT, columns))
        outputs, offset_groups, taps = chunk.rows[0].shape
        by_sample = matrix_product(share, matrices).transpose(0, 1)
        by_sample = by_sample.reshape(outputs, offset_groups, table.shape[1], taps).mT.contiguous()
        if wanted[0]:
            masked = chunk.masked(by_sample)
            for rows, tap_weight in zip(chunk.rows, chunk.weights, strict=True):
                terms = (masked * tap_weight).flatten(0, 2)
                if by_pixel is None:  # made from `terms`, so that vmap batches both or neither
                    by_pixel = terms.new_zeros(table.shape, dtype=sum_dtype(terms))
                add_at(by_pixel, rows.flatten(), terms)
        if wanted[1] or wanted[3]:
            dots = [(by_sample * values).sum(3, keepdim=True) for values in chunk.values(table)]
            by_offset.append(chunk.masked(_slopes(dots, chunk.weights)).flatten(1))
            by_mask.append(chunk.blend(dots).flatten(1))

    images, channels, height, width = input.shape
    results = [input.new_zeros(0)] * 4
    if by_pixel is not None:
        results[0] = from_rows(by_pixel[:-1].view(-1, channels), images, (height, width))
    if wanted[2]:
        results[2] = by_weight.total().reshape(weight.shape)
    for place, parts in (1, by_offset), (3, by_mask):
        if wanted[place]:
            results[place] = from_rows(torch.cat(parts), images, offset.shape[2:])
    return tuple(results)


def regular_grid(
    offset: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[Tensor]:
    """Returns each sample's y and x before its offset is added. Both broadcast to the mask."""
    count = functools.partial(torch.arange, dtype=offset.dtype, device=offset.device)
    grid = []
    for axis in (0, 1):
        along = (-1, 1) if axis == 0 else (1, -1)
        corners = count(offset.shape[2 + axis]) * stride[axis] - padding[axis]
        shifts = (count(weight.shape[2 + axis]) * dilation[axis]).view(along)
        shifts = shifts.expand(count_offset_groups(offset, weight), *weight.shape[2:])
        grid.append(corners.view(along) + shifts.reshape(-1, 1, 1))
    return grid


def count_offset_groups(offset: Tensor, weight: Tensor) -> int:
    return offset.shape[1] // (2 * weight.shape[2] * weight.shape[3])


def _table(input: Tensor, offset: Tensor, weight: Tensor) -> Tensor:
    """Returns the input as a table with a row for each image, pixel and offset group.

    An extra last row of zeros serves the taps outside the feature map.
    """
    depth = input.shape[1] // count_offset_groups(offset, weight)
    return F.pad(as_rows(input).to(compute_dtype(input.dtype)).reshape(-1, depth), (0, 0, 0, 1))


def _matrices(input: Tensor, weight: Tensor) -> Tensor:
    """Returns the weight as [groups, output channels, input channels * taps]."""
    groups = input.shape[1] // weight.shape[1]
    flat = weight.to(compute_dtype(input.dtype)).flatten(1)
    return flat.unflatten(0, (groups, len(weight) // groups))


def _columns(samples: Tensor, groups: int) -> Tensor:
    """Rearranges [outputs, offset groups, taps, channels] to [groups, outputs, inputs * taps]."""
    return samples.mT.flatten(1).unflatten(1, (groups, -1)).transpose(0, 1)


def _slopes(values: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Returns the derivatives by y and by x, joined along the last dimension.

    Both are NaN if either coordinate is not finite.
    """

    def slope(low: int, high: int, next_low: int, next_high: int) -> Tensor:
        near = (values[high] - values[low]) * (weights[low] + weights[high])
        far = (values[next_high] - values[next_low]) * (weights[next_low] + weights[next_high])
        return near + far

    return torch.cat([slope(0, 2, 1, 3), slope(0, 1, 2, 3)], dim=3)


def _chunks(
    input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None, **steps: Sequence[int]
) -> Iterator[_Chunk]:
    images, channels, height, width = input.shape
    dtype, device = compute_dtype(input.dtype), input.device
    groups, taps = count_offset_groups(offset, weight), weight.shape[2] * weight.shape[3]
    offset = offset.to(dtype)
    y, x = (
        as_rows(regular + offset[:, axis::2]).unflatten(1, (groups, taps))
        for axis, regular in enumerate(regular_grid(offset, weight, **steps))
    )
    masks = None if mask is None else as_rows(mask.to(dtype))
    image = torch.arange(images, device=device)[:, None] * (height * width * groups)
    first_rows = image + torch.arange(groups, device=device)
    first_rows = first_rows[:, None].expand(-1, offset.shape[2] * offset.shape[3], -1).flatten(0, 1)
    off_map = images * height * width * groups

    per_output = taps * (channels + _GEOMETRY_ELEMENTS * groups) + len(weight)
    step = max(_CHUNK_ELEMENTS // per_output, 1)
    for first in range(0, len(y), step):
        outputs = slice(first, first + step)
        corners = bilinear_taps(y[outputs], x[outputs], height, width)
        yield _Chunk(
            outputs,
            [
                torch.where(tap.on_map, tap.pixel * groups + first_rows[outputs, :, None], off_map)
                for tap in corners
            ],
            [tap.weight[..., None] for tap in corners],
            None if masks is None else masks[outputs].unflatten(1, (groups, taps, 1)),
        )
