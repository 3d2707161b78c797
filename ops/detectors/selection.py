"""Selects candidates with masks and padding, where torchvision's models shorten their tensors."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ascend_ops.library.shortcut import can_skip_dispatcher
from ascend_ops.shared.gathering import gather


def is_free_to_read(tensor: Tensor) -> bool:
    """Returns whether reading the values needs no wait and is not traced.

    If so, the caller can skip the padding.
    """
    return tensor.is_cpu and can_skip_dispatcher(tensor)


def only(passes: Tensor, scores: Tensor) -> Tensor:
    """Returns the scores, with -inf wherever `passes` is false."""
    return torch.where(passes, scores, -math.inf)


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Gathers each image's own rows: values [B, N, C] and indices [B, K] give [B, K, C]."""
    return gather(values, 1, indices[..., None].expand(-1, -1, values.shape[2]))


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """Gathers from a table that all images share: [N, ...] and indices [B, K] give [B, K, ...]."""
    return table.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def zero_padded(values: Tensor, is_found: Tensor) -> Tensor:
    """Returns `values` [B, K, ...] with 0 wherever `is_found` [B, K] is false."""
    return torch.where(is_found[(..., *[None] * (values.dim() - 2))], values, 0)


def for_each_found(
    function: Callable[..., tuple[Tensor, ...]], is_found: Tensor, *arguments: Tensor
) -> list[Tensor]:
    """Applies `function` to the rows of [B, K, ...] tensors, flattened to [B * K, ...].

    The results are 0 wherever `is_found` is false.
    """
    rows = [argument.flatten(0, 1) for argument in arguments]
    shape = is_found.shape
    if not is_free_to_read(is_found):
        return [zero_padded(result.unflatten(0, shape), is_found) for result in function(*rows)]
    if is_found.all():
        return [result.unflatten(0, shape) for result in function(*rows)]
    found = is_found.flatten().nonzero()[:, 0]
    return [
        result.new_zeros(shape.numel(), *result.shape[1:])
        .index_copy_(0, found, result)
        .unflatten(0, shape)
        for result in function(*(row[found] for row in rows))
    ]
