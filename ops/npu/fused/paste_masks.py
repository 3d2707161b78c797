"""The fused routes of paste_masks."""

import math

from torch import Tensor

from ascend_ops.npu.fused.launch import core_count, fused_route, launch
from ascend_ops.paste_masks import PASTE_MASKS, PASTE_MASKS_BACKWARD, growth

_COLUMNS = 1408  # enough for a whole row of a typical detector image
_CELLS = 256
_ITEMS_PER_CORE = 16  # boxes differ in size, so fewer items would load the cores unevenly
_LEAST_BAND = 32


def _declines(masks: Tensor) -> str | None:
    if masks.shape[3] >= _CELLS:
        return f"it takes masks under {_CELLS} cells wide"
    return None


@fused_route(PASTE_MASKS, declines=_declines)
def _fused(out: Tensor, masks: Tensor, boxes: Tensor, padding: int) -> None:
    from ascend_ops.npu.fused.kernels.paste_masks import paste

    if out.numel() == 0:
        return
    count, _, height, width = out.shape
    strips = count * math.ceil(width / _COLUMNS)
    bands = math.ceil(_ITEMS_PER_CORE * core_count(out.device) / strips)
    band = max(math.ceil(height / bands), _LEAST_BAND)
    items = strips * math.ceil(height / band)
    launch(
        paste,
        items,
        # Masks and boxes are small, so convert them instead of compiling a kernel for each form.
        *(out, masks.float().contiguous(), boxes.float().contiguous()),
        *(items, height, width, band, *masks.shape[2:], padding, growth(masks.shape[3], padding)),
        COLUMNS=_COLUMNS,
        CELLS=_CELLS,
    )


@fused_route(PASTE_MASKS_BACKWARD)
def _backward(out: Tensor, grad: Tensor, boxes: Tensor, padding: int) -> None:
    from ascend_ops.npu.fused.kernels.paste_masks import collect

    if grad.numel() == 0:
        out.zero_()
        return
    values, boxes = grad[:, 0].float(), boxes.float().contiguous()
    for is_down, cells in (1, out.shape[2]), (0, out.shape[3]):
        count, pixels, depth = values.shape
        sums, items = (
            values.new_empty(count, cells, depth),
            count * cells * math.ceil(depth / _COLUMNS),
        )
        sizes = items, pixels, cells, depth, is_down, padding, growth(out.shape[3], padding)
        launch(collect, items, sums, values.contiguous(), boxes, *sizes, COLUMNS=_COLUMNS)
        values = sums.mT
    out[:, 0].copy_(values)
