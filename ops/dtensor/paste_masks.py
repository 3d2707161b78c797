"""paste_masks and its gradient can be split by mask."""

from typing import Any

from torch.distributed.tensor import Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule


@rule(OPS.paste_masks.default)
@rule(OPS.paste_masks_backward.default)
def _by_mask(*_: Any) -> Choices:
    return [([each], [each, each]) for each in (WHOLE, Shard(0))]
