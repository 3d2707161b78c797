"""scatter_rows and its gradient can be split by channel, and for a sum also by row."""

from typing import Any

from torch.distributed.tensor import Partial, Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule

BY_ROW, BY_CHANNEL = Shard(0), Shard(1)


@rule(OPS.scatter_rows.default)
def _forward(rows: Any, index: Any, groups: int, reduce: str) -> Choices:
    by_row: Choices = [([Partial()], [BY_ROW, BY_ROW])] if reduce == "sum" else []
    return [([WHOLE], [WHOLE, WHOLE]), ([BY_CHANNEL], [BY_CHANNEL, WHOLE]), *by_row]


@rule(OPS.scatter_rows_with_argmax.default)
def _with_argmax(*_: Any) -> Choices:
    return [([each, each], [each, WHOLE]) for each in (WHOLE, BY_CHANNEL)]


@rule(OPS.scatter_rows_backward.default)
def _backward(grad: Any, index: Any, argmax: Any, reduce: str) -> Choices:
    by_row: Choices = [([BY_ROW], [WHOLE, BY_ROW])] if reduce == "sum" else []
    tables = argmax is not None
    alike: Choices = [([each], [each, WHOLE, *[each] * tables]) for each in (WHOLE, BY_CHANNEL)]
    return alike + by_row
