"""ms_deform_attn and its gradient can be split by image, by query or by head."""

from typing import Any

from torch.distributed.tensor import Partial, Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule

BY_IMAGE, BY_QUERY, BY_HEAD = Shard(0), Shard(1), Shard(2)


def _alike(value: Any) -> list[Any]:
    """Returns the placements that all tensors can share.

    Splitting by head needs even shards, because uneven shards of the result would cut a head.
    """
    return [WHOLE, BY_IMAGE, *([BY_HEAD] if value.shape[2] % value.mesh.size() == 0 else [])]


@rule(OPS.ms_deform_attn.default)
def _forward(value: Any, *_: Any) -> Choices:
    by_query: Choices = [([BY_QUERY], [WHOLE, BY_QUERY, BY_QUERY])]
    return [([each], [each] * 3) for each in _alike(value)] + by_query


@rule(OPS.ms_deform_attn_backward.default)
def _backward(grad: Any, value: Any, *_: Any) -> Choices:
    by_query: Choices = [([Partial(), BY_QUERY, BY_QUERY], [BY_QUERY, WHOLE, BY_QUERY, BY_QUERY])]
    return [([each] * 3, [each] * 4) for each in _alike(value)] + by_query
