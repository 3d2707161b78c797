"""bev_pool and its gradients can be split by channel or by point."""

from typing import Any

from torch.distributed.tensor import Partial, Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule

BY_POINT, BY_CHANNEL = Shard(0), Shard(1)


@rule(OPS.bev_pool.default)
def _forward(depth: Any, *_: Any) -> Choices:
    depths = int(depth is not None)
    splits = (WHOLE, WHOLE, WHOLE), (BY_CHANNEL, BY_CHANNEL, WHOLE), (Partial(), WHOLE, BY_POINT)
    return [
        ([result], [*[WHOLE] * depths, features, *[indices] * (2 + depths)])
        for result, features, indices in splits
    ]


@rule(OPS.bev_pool_depth_grad.default)
def _depth_grad(*_: Any) -> Choices:
    splits = (WHOLE, WHOLE, WHOLE), (Partial(), BY_CHANNEL, WHOLE), (Partial(), WHOLE, BY_POINT)
    return [([result], [tables, tables, *[indices] * 3]) for result, tables, indices in splits]
