"""The fused route of box_iou_rotated."""

import math

import torch
from torch import Tensor

from ascend_ops.box_iou_rotated import BOX_IOU_ROTATED
from ascend_ops.meta.checks import INTEGERS
from ascend_ops.npu.box_iou_rotated import declines_float64
from ascend_ops.npu.fused.launch import DTYPES, fused_route, launch
from ascend_ops.shared.rotated_overlap import tangents

_PREPARED_AT_ONCE = 768
_TILES = (1, 1280), (8, 128), (32, 32), (128, 8)  # rows and columns


@fused_route(BOX_IOU_ROTATED, DTYPES + INTEGERS, declines_float64)
def _fused(out: Tensor, boxes1: Tensor, boxes2: Tensor) -> None:
    from ascend_ops.npu.fused.kernels.box_iou_rotated import fill_ious

    def steps(tile: tuple[int, int]) -> int:
        return math.ceil(len(boxes1) / tile[0]) * math.ceil(len(boxes2) / tile[1])

    if out.numel() > 0:
        rows, columns = tile = min(_TILES, key=steps)
        tables = _table(boxes1), _table(boxes2)
        launch(fill_ious, steps(tile), out, *tables, *out.shape, ROWS=rows, COLUMNS=columns)


def _table(boxes: Tensor) -> Tensor:
    from ascend_ops.npu.fused.kernels.box_iou_rotated import FIELDS, prepare

    boxes = boxes.float().contiguous()  # others are too rare to be worth a compilation each
    table = boxes.new_empty(FIELDS.value, len(boxes), dtype=torch.float32)
    launch(
        prepare,
        math.ceil(len(boxes) / _PREPARED_AT_ONCE),
        *(boxes, table, tangents(boxes.device, torch.float32), len(boxes)),
        TILE=_PREPARED_AT_ONCE,
    )
    return table
