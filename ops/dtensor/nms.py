"""Sharding for nms and padded_nms."""

from typing import Any

from torch.distributed.tensor import DTensor, Shard

from ascend_ops.dtensor._rules import DISPATCHER, OPS, WHOLE, Choices, rule
from ascend_ops.library.nested import map_tensors


def on_every_rank(op_call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs the whole call on every rank, since any box can suppress any other.

    This cannot be a sharding rule, because a rule must know the size of nms's result in advance.
    """
    mesh = next(arg.device_mesh for arg in args if isinstance(arg, DTensor))
    whole = [arg.full_tensor() if isinstance(arg, DTensor) else arg for arg in args]
    return map_tensors(
        lambda result: DTensor.from_local(result, mesh, [WHOLE] * mesh.ndim, run_check=False),
        op_call(*whole, **kwargs),
    )


DISPATCHER._custom_op_handlers[OPS.nms.default] = on_every_rank


@rule(OPS.padded_nms.default)
def _padded_nms(boxes: Any, scores: Any, idxs: Any, *_: Any) -> Choices:
    """The images of a batch are independent."""
    given = [tensor for tensor in (boxes, scores, idxs) if tensor is not None]
    choices: Choices = [([WHOLE] * 2, [WHOLE] * len(given))]
    if scores.ndim == 2:
        choices.append(([Shard(0)] * 2, [Shard(0) if each.ndim > 1 else WHOLE for each in given]))
    return choices
