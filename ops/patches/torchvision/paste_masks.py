"""torchvision's paste_masks_in_image, which its detectors' transform imports by name."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor

from ascend_ops.paste_masks import paste_masks
from ascend_ops.patches.torchvision._functions import are_ours, replace_function
from ascend_ops.patches.torchvision._patch import PATCH


@PATCH.step
def _replace_pasting(undo: ExitStack) -> None:
    from torchvision.models.detection import roi_heads

    original = roi_heads.paste_masks_in_image

    def paste_masks_in_image(masks: Tensor, boxes: Tensor, img_shape: Any, padding: int = 1) -> Any:
        is_plain = are_ours(masks, boxes) and masks.dim() == 4 and boxes.dim() == 2
        if not (is_plain and boxes.shape == (masks.shape[0], 4) and padding >= 0):
            return original(masks, boxes, img_shape, padding)
        # torchvision uses only the first channel, and accepts sizes that are tensors.
        size = [int(side) if isinstance(side, Tensor) else side for side in img_shape]
        if boxes.dtype.itemsize == 2:  # torchvision grows them in 16 bits, which can move an edge
            masks, growth = roi_heads.expand_masks(masks, padding)
            boxes, padding = roi_heads.expand_boxes(boxes, growth), 0
        return paste_masks(masks if masks.shape[1] == 1 else masks[:, :1], boxes, size, padding)

    replace_function(undo, original, paste_masks_in_image)
