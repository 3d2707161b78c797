"""multiclass_nms can be split by image."""

from typing import Any

from torch.distributed.tensor import Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule


@rule(OPS.multiclass_nms.default)
def _multiclass_nms(*_: Any) -> Choices:
    return [([each] * 5, [each] * 2) for each in (WHOLE, Shard(0))]
