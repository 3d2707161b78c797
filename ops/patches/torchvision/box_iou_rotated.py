"""torchvision's box_iou, for its rotated formats."""

from torch import Tensor

from ascend_ops.box_iou_rotated import BOX_IOU_ROTATED
from ascend_ops.patches.torchvision._patch import replaces, with_our_derivative

_OP = "box_iou_rotated"


@replaces(_OP, ("CPU", "PrivateUse1", "Meta"))  # torchvision's own cannot be traced
def _box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return BOX_IOU_ROTATED.op(boxes1, boxes2).float()  # torchvision's is float32 even for float64


# torchvision's operator has no derivative. Its backward only warns, and returns no gradient.
replaces(_OP, ("AutogradCPU", "AutogradPrivateUse1"))(with_our_derivative(_OP, _box_iou_rotated))
