"""complex can be split along any dimension; a broadcast part stays whole."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import Partial, Placement, Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule


@rule(OPS.complex.default)
def _complex(real: Any, imag: Any) -> Choices:
    shape = torch.broadcast_shapes(real.shape, imag.shape)

    def placement(part: Any, dim: int) -> Placement:
        own = dim - (len(shape) - part.ndim)
        return Shard(own) if own >= 0 and part.shape[own] == shape[dim] else WHOLE

    choices: Choices = [([WHOLE], [WHOLE, WHOLE])]
    for dim in range(len(shape)):
        choices.append(([Shard(dim)], [placement(real, dim), placement(imag, dim)]))
    return choices


@rule(OPS.ordered_sum.default)
def _ordered_sum(input: Any, dims: Sequence[int]) -> Choices:
    """ordered_sum computes the gradient of a broadcast part."""
    choices: Choices = [([WHOLE], [WHOLE]), ([Partial()], [Partial()])]
    for dim in range(input.ndim):
        choices.append(([Partial() if dim in dims else Shard(dim)], [Shard(dim)]))
    return choices
