"""box_iou_rotated and its gradient can be split by rows or by columns, or else by pairs."""

from typing import Any

from torch.distributed.tensor import Partial, Shard

from ascend_ops.dtensor._rules import OPS, WHOLE, Choices, rule

ROWS, COLUMNS = Shard(0), Shard(1)


@rule(OPS.box_iou_rotated.default)
def _forward(boxes1: Any, boxes2: Any, paired: bool = False, mode: str = "iou") -> Choices:
    whole: Choices = [([WHOLE], [WHOLE, WHOLE])]
    if paired:
        return [*whole, ([ROWS], [ROWS, ROWS])]
    return [*whole, ([ROWS], [ROWS, WHOLE]), ([COLUMNS], [WHOLE, ROWS])]


@rule(OPS.box_iou_rotated_backward.default)
def _backward(grad: Any, ious: Any, boxes: Any, others: Any, paired: bool, divisor: str) -> Choices:
    whole: Choices = [([WHOLE], [WHOLE] * 4)]
    if paired:
        return [*whole, ([ROWS], [ROWS] * 4)]
    by_columns: Choices = [([Partial()], [COLUMNS, COLUMNS, WHOLE, ROWS])]
    return [*whole, ([ROWS], [ROWS, ROWS, ROWS, WHOLE]), *by_columns]
