"""box_iou_rotated, which ONNX lacks."""

from typing import NoReturn

from ascend_ops.onnx.export._nodes import Value
from ascend_ops.onnx.export._table import translates


@translates("ascend_ops::box_iou_rotated")
def _box_iou_rotated(boxes1: Value, boxes2: Value) -> NoReturn:
    raise NotImplementedError(
        "box_iou_rotated: ONNX has no node for rotated boxes; call it outside the exported model"
    )
