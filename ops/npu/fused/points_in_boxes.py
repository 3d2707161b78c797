"""The fused route of points_in_boxes."""

import math

import torch
from torch import Tensor

from ascend_ops.meta.checks import REALS
from ascend_ops.npu.fused.launch import core_count, fused_route, launch
from ascend_ops.points_in_boxes import POINTS_IN_BOXES, blocks_of_points

_TILE = 3072
_SCRATCH_BYTES = 192 * 2**20


@fused_route(POINTS_IN_BOXES, dtypes=REALS)
def _fused(out: Tensor, points: Tensor, boxes: Tensor, first: bool) -> None:
    from ascend_ops.npu.fused.kernels.points_in_boxes import find_boxes

    if out.numel() == 0:
        return
    count, boxes = boxes.shape[1], boxes.float().contiguous()
    if count == 0:
        out.fill_(-1)
        return
    at_once = _SCRATCH_BYTES // (12 + (4 if first else count))
    for clouds, rows in blocks_of_points(points, at_once):
        block = points[clouds, rows].float().contiguous()
        size, length = block.shape[:2]
        # Both modes pass both arrays, so that they share one compiled kernel.
        inside = block.new_empty([1] if first else [size, count, length], dtype=torch.int8)
        firsts = block.new_empty([size, length] if first else [1], dtype=torch.int32)
        tiles = size * math.ceil(length / _TILE)
        parts = 1 if first else min(max(core_count(out.device) // tiles, 1), count)
        sizes = tiles * parts, length, count, parts, int(first)
        launch(find_boxes, sizes[0], inside, firsts, block, boxes[clouds], *sizes, TILE=_TILE)
        out[clouds, rows].copy_(firsts if first else inside.view(torch.bool).mT)
