"""reshape for DTensor. The public reshape calls this in place of the view."""

import math
from collections.abc import Sequence
from typing import Any

from torch.distributed.tensor import DTensor, Placement, Shard

from ascend_ops.dtensor._rules import WHOLE


def reshape(input: DTensor, sizes: Sequence[int]) -> DTensor:
    """Reshapes `input`, first gathering the shards that `sizes` would break up.

    DTensor's own view refuses such shards.
    """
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

    placements = tuple(p if survives(p) else WHOLE for p in input.placements)
    if placements != input.placements:
        input = input.redistribute(mesh, placements)
    output: Any = input.reshape(sizes)
    # This moves no data, but it gives the gradient placements that can be reshaped back.
    return output.redistribute(mesh, output.placements) if output.requires_grad else output
