"""points_in_boxes can be split by cloud, by point or, without `first`, by box."""

from typing import Any

from torch.distributed.tensor import Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule


@rule(OPS.points_in_boxes.default)
def _choices(points: Any, boxes: Any, first: bool = False) -> Choices:
    choices: Choices = [([each], [each, each]) for each in (WHOLE, Shard(0))]
    choices.append(([Shard(1)], [Shard(1), WHOLE]))
    return choices if first else [*choices, ([Shard(2)], [WHOLE, Shard(1)])]
