"""Sharding rules for DTensor. Importing this module registers them.

A rule lists the (outputs, inputs) placements under which each rank can work alone. DTensor
redistributes any other placement to the cheapest of them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor.experimental import register_sharding

from ascend_ops import meta

Choices = list[tuple[list[Placement], list[Placement]]]

_OPS = torch.ops.ascend_ops
_DISPATCHER = DTensor._op_dispatcher
_WHOLE, _BY_BOX, _BY_CHANNEL = Replicate(), Shard(0), Shard(1)


def _rule(op: Any, size_argument: int | None = None) -> Callable[[Any], Any]:
    """``size_argument`` holds the output's size, which each rank must get for its own shard."""

    def register(rule: Callable[..., Choices]) -> Callable[..., Choices]:
        register_sharding(op)(rule)
        # By default DTensor's cache ignores lists and floats, so dim=[1] would get dim=[0]'s plan.
        _DISPATCHER.sharding_propagator.op_to_schema_info[op] = RuntimeSchemaInfo(static_argnum=1)
        if size_argument is not None:
            _DISPATCHER.sharding_propagator.op_to_shape_and_stride_idx[op] = size_argument
        return rule

    return register


@_rule(_OPS.roi_pool.default)
@_rule(_OPS.roi_align.default)
def _pool(*_: Any) -> Choices:
    return [
        ([_WHOLE], [_WHOLE, _WHOLE]),
        ([_BY_CHANNEL], [_BY_CHANNEL, _WHOLE]),
        ([_BY_BOX], [_WHOLE, _BY_BOX]),
    ]


@_rule(_OPS.roi_pool_with_argmax.default)
def _pool_with_argmax(*_: Any) -> Choices:
    return [(outputs * 2, inputs) for outputs, inputs in _pool()]


@_rule(_OPS.roi_align_backward.default, size_argument=2)
def _unpool(*_: Any) -> Choices:
    return [
        ([_WHOLE], [_WHOLE, _WHOLE]),
        ([_BY_CHANNEL], [_BY_CHANNEL, _WHOLE]),
        ([Partial()], [_BY_BOX, _BY_BOX]),
    ]


@_rule(_OPS.roi_pool_backward.default, size_argument=3)
def _unpool_by_argmax(*_: Any) -> Choices:
    return [(outputs, [grad, boxes, grad]) for outputs, (grad, boxes) in _unpool()]


@_rule(_OPS.complex.default)
def _complex(real: Any, imag: Any) -> Choices:
    shape = torch.broadcast_shapes(real.shape, imag.shape)

    def placement(part: Any, dim: int) -> Placement:
        own = dim - (len(shape) - part.ndim)
        return Shard(own) if own >= 0 and part.shape[own] == shape[dim] else _WHOLE

    choices: Choices = [([_WHOLE], [_WHOLE, _WHOLE])]
    for dim in range(len(shape)):
        choices.append(([Shard(dim)], [placement(real, dim), placement(imag, dim)]))
    return choices


@_rule(_OPS.var_mean.default)
def _var_mean(input: Any, dim: Sequence[int], correction: float, keepdim: bool) -> Choices:
    reduced = meta.reduced_dims(input.ndim, dim)
    choices: Choices = [([_WHOLE, _WHOLE], [_WHOLE])]
    for position, kept in enumerate(d for d in range(input.ndim) if d not in reduced):
        choices.append(([Shard(kept if keepdim else position)] * 2, [Shard(kept)]))
    return choices


def _nms(op_call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> DTensor:
    """Any box can suppress any other, so every rank does the whole job.

    This cannot be a rule, because a rule must know the result's size beforehand.
    """
    mesh = next(arg.device_mesh for arg in args if isinstance(arg, DTensor))
    whole = [arg.full_tensor() if isinstance(arg, DTensor) else arg for arg in args]
    kept = op_call(*whole, **kwargs)
    return DTensor.from_local(kept, mesh, [_WHOLE] * mesh.ndim, run_check=False)


_DISPATCHER._custom_op_handlers[_OPS.nms.default] = _nms


def reshape(input: DTensor, sizes: Sequence[int]) -> DTensor:
    """Gathers the shards that ``sizes`` would break up. DTensor's own view refuses them."""
    mesh = input.device_mesh

    def survives(placement: Placement) -> bool:
        if placement.is_replicate() or placement.is_partial():
            return True
        if type(placement) is not Shard or input.shape[placement.dim] == 1 or input.numel() == 0:
            return False
        before, size = math.prod(input.shape[: placement.dim]), input.shape[placement.dim]
        return any(
            math.prod(sizes[:dim]) == before
            and (new == size or new % mesh.size() == size % mesh.size() == 0)
            for dim, new in enumerate(sizes)
        )

    placements = tuple(p if survives(p) else _WHOLE for p in input.placements)
    if placements != input.placements:
        input = input.redistribute(mesh, placements)
    output: Any = input.reshape(sizes)
    # Nothing moves now, but the gradient is brought to placements that can be reshaped back.
    return output.redistribute(mesh, output.placements) if output.requires_grad else output
