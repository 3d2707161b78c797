"""The fused routes of box_iou_rotated and its gradient."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops.box_iou_rotated import BOX_IOU_ROTATED, BOX_IOU_ROTATED_BACKWARD
from ascend_ops.meta.checks import INTEGERS
from ascend_ops.npu.fused.launch import DTYPES, SCRATCH_BYTES, core_count, fused_route, launch
from ascend_ops.shared.rotated_overlap import tangents

_PREPARED_AT_ONCE, _PAIRED_AT_ONCE = 768, 512
# Tiles as (rows, columns). Short rows waste the vector unit, so a column tile is stored transposed.
_TILES, _COLUMN = ((1, 1280), (8, 128), (32, 32)), (1280, 1)
_BACKWARD_TILES = (1, 768), (512, 1)
_MOST_TERMS = 64  # the most terms in one running sum
_WEIGHTS = {"union": (1.0, 1.0), "boxes": (1.0, 0.0), "others": (0.0, 1.0)}  # of the two areas


@fused_route(BOX_IOU_ROTATED, DTYPES + INTEGERS)
def _fused(out: Tensor, boxes1: Tensor, boxes2: Tensor, paired: bool, mode: str) -> None:
    from ascend_ops.npu.fused.kernels.box_iou_rotated import fill_ious, fill_paired_ious

    if out.numel() == 0:
        return
    union = float(mode == "iou")
    if paired:
        steps = math.ceil(len(out) / _PAIRED_AT_ONCE)
        launch(fill_paired_ious, steps, out, *_pairs(boxes1, boxes2), union, TILE=_PAIRED_AT_ONCE)
        return
    is_narrow = out.shape[1] < 128 and out.nbytes <= SCRATCH_BYTES
    (rows, columns), (down, across) = _tiling(
        out.shape, (*_TILES, _COLUMN) if is_narrow else _TILES
    )
    ious = out if columns > 1 else out.new_empty(out.shape[::-1])
    tables = _table(boxes1), _table(boxes2)
    launch(fill_ious, down * across, ious, *tables, *out.shape, union, ROWS=rows, COLUMNS=columns)
    if ious is not out:
        out.copy_(ious.t())


@fused_route(BOX_IOU_ROTATED_BACKWARD, [torch.float32])
def _fused_backward(
    out: Tensor,
    grad: Tensor,
    ious: Tensor,
    boxes: Tensor,
    others: Tensor,
    paired: bool,
    divisor: str,
) -> None:
    from ascend_ops.npu.fused.kernels import box_iou_rotated_backward as kernels

    if ious.numel() == 0:
        out.zero_()
        return
    weights = _WEIGHTS[divisor]
    if paired:
        planes = out.new_empty(5, len(out))
        launch(
            kernels.fill_paired_gradient,
            math.ceil(len(out) / _PAIRED_AT_ONCE),
            *(planes, grad.contiguous(), ious.contiguous(), *_pairs(boxes, others), *weights),
            TILE=_PAIRED_AT_ONCE,
        )
    else:
        tiles = _BACKWARD_TILES[:: 1 if ious.is_contiguous() else -1]  # in a tie, prefer no copy
        (rows, columns), (down, across) = _tiling(ious.shape, tiles)
        given = [(values if columns > 1 else values.t()).contiguous() for values in (grad, ious)]
        steps = _steps_in_a_span(down, across, core_count(out.device))
        parts = out.new_empty(math.ceil(across / steps), 5, len(out))
        launch(
            kernels.fill_gradient_parts,
            down * len(parts),
            *(parts, *given, _table(boxes), _table(others), *ious.shape, steps * columns, *weights),
            ROWS=rows,
            COLUMNS=columns,
        )
        planes = parts.sum(0) if len(parts) > 1 else parts[0]
    out.copy_(planes.t())


def _tiling(
    shape: Sequence[int], tiles: Sequence[tuple[int, int]]
) -> tuple[tuple[int, int], list[int]]:
    """Returns the tile shape that needs the fewest tiles, and the counts down and across."""

    def counts(tile: tuple[int, int]) -> list[int]:
        return [math.ceil(size / side) for size, side in zip(shape, tile, strict=True)]

    best = min(tiles, key=lambda tile: math.prod(counts(tile)))
    return best, counts(best)


def _steps_in_a_span(down: int, across: int, cores: int) -> int:
    """Returns the steps per span with which the busiest core finishes earliest.

    The sums of a span cost about half a step.
    """

    def time(steps: int) -> float:
        return math.ceil(down * math.ceil(across / steps) / cores) * (steps + 0.5)

    return min(range(1, min(across, _MOST_TERMS) + 1), key=time)


def _as_float32(boxes: Tensor) -> Tensor:
    return boxes.float().contiguous()  # other dtypes are too rare to compile a kernel for each


def _pairs(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    table = tangents(boxes1.device, torch.float32)
    return _as_float32(boxes1), _as_float32(boxes2), table, len(boxes1)


def _table(boxes: Tensor) -> Tensor:
    from ascend_ops.npu.fused.kernels.box_iou_rotated import ALL_FIELDS, prepare

    table = boxes.new_empty(ALL_FIELDS.value, len(boxes), dtype=torch.float32)
    launch(
        prepare,
        math.ceil(len(boxes) / _PREPARED_AT_ONCE),
        *(_as_float32(boxes), table, tangents(boxes.device, torch.float32), len(boxes)),
        TILE=_PREPARED_AT_ONCE,
    )
    return table
