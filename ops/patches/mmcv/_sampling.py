"""Bilinear sampling with RoI align's border rule, for operators composed of stock ones."""

from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.precision import widened
from ascend_ops.shared.roi_sampling import neighbours

_CHUNK_ELEMENTS = 2**23


class FeatureMap:
    """A feature map [N, C, H, W], stored with one row for each pixel, in float32 or float64."""

    def __init__(self, features: Tensor) -> None:
        _, _, self.height, self.width = features.shape
        self.rows = widened(features).permute(0, 2, 3, 1).flatten(0, 2).contiguous()

    def sum_of_samples(self, image: Tensor, y: Tensor, x: Tensor) -> Tensor:
        """Returns the sum [..., C] of the samples at the positions [..., samples].

        `image`, `y` and `x` broadcast together. Pixel i lies at coordinate i.
        """
        down, across = neighbours(y, self.height), neighbours(x, self.width)
        on_map, pixels, weights = down.on_map & across.on_map, [], []
        for row, row_weight in (down.below, 1 - down.fraction), (down.above, down.fraction):
            for column, weight in (
                (across.below, 1 - across.fraction),
                (across.above, across.fraction),
            ):
                pixels.append((image * self.height + row) * self.width + column)
                weights.append(torch.where(on_map, row_weight * weight, 0))
        pixel, weight = torch.cat(pixels, -1), torch.cat(weights, -1).to(self.rows.dtype)
        sums = _WeightedRows.apply(self.rows, pixel.flatten(0, -2), weight.flatten(0, -2))
        return sums.unflatten(0, pixel.shape[:-1])


class _WeightedRows(torch.autograd.Function):
    """result[q] = sum over t of weight[q, t] * rows[index[q, t]]. Gathered rows are not saved."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, index, weight)
        parts = _in_chunks(rows, index, weight)
        return torch.cat([(_gather(rows, i) * w[..., None]).sum(1) for i, w in parts])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        rows, index, weight = ctx.saved_tensors
        parts = _in_chunks(rows, index, weight, grads[0][:, None])
        grad_rows = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_rows = torch.zeros_like(rows)
            for i, w, grad in parts:
                grad_rows.index_add_(0, i.flatten(), (grad * w[..., None]).flatten(0, 1))
        if ctx.needs_input_grad[2]:
            grad_weight = torch.cat([(_gather(rows, i) * grad).sum(2) for i, _, grad in parts])
        return grad_rows, None, grad_weight


def _gather(rows: Tensor, index: Tensor) -> Tensor:
    return rows.index_select(0, index.flatten()).unflatten(0, index.shape)


def _in_chunks(rows: Tensor, index: Tensor, *others: Tensor) -> list[tuple[Tensor, ...]]:
    step = max(_CHUNK_ELEMENTS // max(index.shape[1] * rows.shape[1], 1), 1)
    return list(zip(*(tensor.split(step) for tensor in (index, *others)), strict=True))
