"""nms and batched_nms."""

from typing import Any

from torch.distributed.tensor import DTensor

from ascend_ops.dtensor._rules import DISPATCHER, OPS, WHOLE


def _nms(op_call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> DTensor:
    """Any box can suppress any other, so every rank does the whole job.

    This cannot be a rule, because a rule must know the result's size beforehand.
    """
    mesh = next(arg.device_mesh for arg in args if isinstance(arg, DTensor))
    whole = [arg.full_tensor() if isinstance(arg, DTensor) else arg for arg in args]
    kept = op_call(*whole, **kwargs)
    return DTensor.from_local(kept, mesh, [WHOLE] * mesh.ndim, run_check=False)


DISPATCHER._custom_op_handlers[OPS.nms.default] = _nms
