"""nms_rotated, which ONNX lacks."""

from typing import Any, NoReturn

from ascend_ops.onnx.export._nodes import Value
from ascend_ops.onnx.export._table import translates


@translates("ascend_ops::nms_rotated")
def _nms_rotated(
    boxes: Value, scores: Value, idxs: Value, iou_threshold: float, max_output: Any = None
) -> NoReturn:
    raise NotImplementedError(
        "nms_rotated: ONNX's NonMaxSuppression takes only upright boxes; "
        "export the boxes and scores, and call it on those"
    )
