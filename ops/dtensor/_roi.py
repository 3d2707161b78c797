"""Sharding rules for RoI pooling, which can be split by box or by channel."""

from typing import Any

from torch.distributed.tensor import Partial, Shard

from ascend_ops.dtensor._rules import WHOLE, Choices

BY_BOX, BY_CHANNEL = Shard(0), Shard(1)


def pooling(*_: Any) -> Choices:
    return [
        ([WHOLE], [WHOLE, WHOLE]),
        ([BY_CHANNEL], [BY_CHANNEL, WHOLE]),
        ([BY_BOX], [WHOLE, BY_BOX]),
    ]


def unpooling(*_: Any) -> Choices:
    return [
        ([WHOLE], [WHOLE, WHOLE]),
        ([BY_CHANNEL], [BY_CHANNEL, WHOLE]),
        ([Partial()], [BY_BOX, BY_BOX]),
    ]
