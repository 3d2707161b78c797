"""voxel_cells can be split by point. Voxelizing cannot, since any point can start a voxel."""

from typing import Any

from torch.distributed.tensor import Shard

from ascend_ops.dtensor._rules import DISPATCHER, OPS, WHOLE, Choices, rule
from ascend_ops.dtensor.nms import on_every_rank

DISPATCHER._custom_op_handlers[OPS.voxelize.default] = on_every_rank
DISPATCHER._custom_op_handlers[OPS.padded_voxelize.default] = on_every_rank


@rule(OPS.voxel_cells.default)
def _by_point(*_: Any) -> Choices:
    return [([each], [each]) for each in (WHOLE, Shard(0))]
