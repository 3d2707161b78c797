"""Registers a sharding rule.

A rule lists the (outputs, inputs) placements under which each rank can work alone. DTensor
redistributes any other placement to the cheapest of them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement, Replicate
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor.experimental import register_sharding

Choices = list[tuple[list[Placement], list[Placement]]]

OPS = torch.ops.ascend_ops
DISPATCHER = DTensor._op_dispatcher
WHOLE = Replicate()


def rule(op: Any, size_argument: int | None = None) -> Callable[[Any], Any]:
    """Returns a decorator that registers a sharding rule for `op`.

    `size_argument` is the position of an argument that holds the output's size. Each rank receives
    the size of its own shard there.
    """

    def register(choices: Callable[..., Choices]) -> Callable[..., Choices]:
        register_sharding(op)(choices)
        # By default DTensor's cache ignores lists and floats, so dim=[1] would get dim=[0]'s plan.
        DISPATCHER.sharding_propagator.op_to_schema_info[op] = RuntimeSchemaInfo(static_argnum=1)
        if size_argument is not None:
            DISPATCHER.sharding_propagator.op_to_shape_and_stride_idx[op] = size_argument
        return choices

    return register
