"""paste_masks for NPU tensors: the references, which gather and scatter whole rows."""

import torch
from torch import Tensor

from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.paste_masks import PASTE_MASKS, PASTE_MASKS_BACKWARD, blend_rows, resized_across

_SCRATCH_BYTES = 208 * 2**20


@PASTE_MASKS.route("stock", chips=ALL_BUT_310B)
def _forward(out: Tensor, masks: Tensor, boxes: Tensor, padding: int) -> None:
    if out.numel() == 0:
        return
    table, down = resized_across(masks, boxes, out.shape[2:], padding)
    in_place = out.dtype is table.dtype  # writing straight to `out` avoids one of two temporaries
    rows = _SCRATCH_BYTES // (table[0].nbytes * (1 if in_place else 2))
    blocks = (tensor.split(rows) for tensor in (out.flatten(0, 2), *map(torch.flatten, down)))
    for block, low, high, share in zip(*blocks, strict=True):
        if in_place:
            blend_rows(table, low, high, share, out=block)
        else:
            block.copy_(blend_rows(table, low, high, share))


PASTE_MASKS_BACKWARD.route("stock", chips=ALL_BUT_310B)(PASTE_MASKS_BACKWARD.fill_from_reference)
