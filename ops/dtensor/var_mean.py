"""var_mean can be split along the dimensions that it keeps."""

from collections.abc import Sequence
from typing import Any

from torch.distributed.tensor import Shard

from ascend_ops import meta
from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule


@rule(OPS.var_mean.default)
def _var_mean(input: Any, dim: Sequence[int], correction: float, keepdim: bool) -> Choices:
    reduced = meta.reduced_dims(input.ndim, dim)
    choices: Choices = [([WHOLE, WHOLE], [WHOLE])]
    for position, kept in enumerate(d for d in range(input.ndim) if d not in reduced):
        choices.append(([Shard(kept if keepdim else position)] * 2, [Shard(kept)]))
    return choices
