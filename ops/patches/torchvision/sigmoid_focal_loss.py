"""torchvision's sigmoid_focal_loss, which RetinaNet and FCOS import by name."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor

from ascend_ops.meta.sigmoid_focal_loss import MAX_GAMMA
from ascend_ops.patches.torchvision._functions import are_ours, export_test, replace_function
from ascend_ops.patches.torchvision._patch import PATCH
from ascend_ops.sigmoid_focal_loss import sigmoid_focal_loss as ours


@PATCH.step
def _replace_loss(undo: ExitStack) -> None:
    from torchvision.ops.focal_loss import sigmoid_focal_loss as original

    is_exporting = export_test()

    def sigmoid_focal_loss(
        inputs: Tensor, targets: Tensor, alpha: Any = 0.25, gamma: Any = 2, reduction: str = "none"
    ) -> Any:
        has_numbers = not isinstance(alpha, Tensor) and not isinstance(gamma, Tensor)
        # An exported program may run in a process that lacks our operator.
        takes = are_ours(inputs, targets) and has_numbers and not is_exporting()
        loss = ours if takes and 0 <= gamma <= MAX_GAMMA else original
        return loss(inputs, targets, alpha, gamma, reduction)

    replace_function(undo, original, sigmoid_focal_loss)
