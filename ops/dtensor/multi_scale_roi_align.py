"""multi_scale_roi_align and its gradient can be split by box or by channel.

DTensor's rules cannot give each rank the sizes of a list of results, so these handlers redistribute
the arguments themselves.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement

from ascend_ops.dtensor._roi import BY_BOX, BY_CHANNEL
from ascend_ops.dtensor._rules import DISPATCHER, OPS, WHOLE, Choices, rule
from ascend_ops.library.nested import map_tensors, tensors_in


@rule(OPS.roi_levels.default)
def _levels(*_: Any) -> Choices:
    return [([WHOLE], [WHOLE]), ([BY_BOX], [BY_BOX])]


class _Split:
    """How a call is split along each dimension of the mesh."""

    def __init__(self, op: Any, args: Sequence[Any], leader: Any) -> None:
        """The call is split by box along the mesh dimensions where `leader` is."""
        values, boxes = tensors_in(args[0])[0], args[1]
        if not isinstance(values, DTensor) or not isinstance(boxes, DTensor):
            raise TypeError(
                "multi_scale_roi_align: features and boxes must all be DTensors if one is, "
                f"got {type(values).__name__} and {type(boxes).__name__}"
            )
        self.mesh = values.device_mesh
        self.ways = [
            BY_CHANNEL if own == BY_CHANNEL else BY_BOX if other == BY_BOX else WHOLE
            for own, other in zip(values.placements, leader.placements, strict=True)
        ]
        self.whole_results = op(*map_tensors(_without_data, tuple(args)))

    def local(self, tensor: Any, *ways: Placement) -> Tensor:
        """Returns this rank's shard of a tensor that can be split only in the given `ways`."""
        if not isinstance(tensor, DTensor):  # such as levels that every rank computed itself
            tensor = DTensor.from_local(tensor, self.mesh, [WHOLE] * self.mesh.ndim)
        placements = [way if way in ways else WHOLE for way in self.ways]
        part: Tensor = tensor.detach().redistribute(self.mesh, placements).to_local()
        return part

    def joined(self, part: Tensor, whole: Tensor, by_box: Placement) -> DTensor:
        placements = [by_box if way == BY_BOX else way for way in self.ways]
        return DTensor.from_local(
            part, self.mesh, placements, shape=whole.shape, stride=whole.stride()
        )


def _without_data(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _forward(op: Any, args: Sequence[Any], _: Any) -> DTensor:
    features, boxes, levels, *rest = args
    split = _Split(op, args, boxes)
    maps = [split.local(each, BY_CHANNEL) for each in features]
    pooled = op(maps, split.local(boxes, BY_BOX), split.local(levels, BY_BOX), *rest)
    return split.joined(pooled, split.whole_results, BY_BOX)


def _backward(op: Any, args: Sequence[Any], _: Any) -> list[DTensor]:
    grad, boxes, levels, sizes, *rest = args
    split = _Split(op, args, grad)
    grad = split.local(grad, BY_BOX, BY_CHANNEL)
    sizes = [grad.shape[1] if index % 4 == 1 else size for index, size in enumerate(sizes)]
    parts = op(grad, split.local(boxes, BY_BOX), split.local(levels, BY_BOX), sizes, *rest)
    pairs = zip(parts, split.whole_results, strict=True)
    return [split.joined(part, whole, Partial()) for part, whole in pairs]


_HANDLERS: dict[Any, Any] = {
    OPS.multi_scale_roi_align.default: _forward,
    OPS.multi_scale_roi_align_backward.default: _backward,
}
DISPATCHER._custom_op_handlers.update(_HANDLERS)
