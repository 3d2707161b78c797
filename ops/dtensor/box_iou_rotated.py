"""box_iou_rotated can be split by its rows or by its columns."""

from typing import Any

from torch.distributed.tensor import Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule


@rule(OPS.box_iou_rotated.default)
def _box_iou_rotated(boxes1: Any, boxes2: Any) -> Choices:
    return [
        ([WHOLE], [WHOLE, WHOLE]),
        ([Shard(0)], [Shard(0), WHOLE]),
        ([Shard(1)], [WHOLE, Shard(0)]),
    ]
