"""The fused route of nms and batched_nms."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ascend_ops.meta.checks import INTEGERS
from ascend_ops.nms import NMS
from ascend_ops.npu.fused.launch import DTYPES, fused_route, launch
from ascend_ops.npu.fused.sweep import suppress

MAX_BOXES = 2**21  # each box takes up to 104 bytes of scratch memory, and more in the sort

_TILES = 128, 2048  # how many boxes are prepared, and compared, at once
_ROUNDING = 2.0**-20  # above the relative error of the kernel's quick test and of the CPU's test


def declines(boxes: Tensor, scores: Tensor) -> str | None:
    if scores.dtype is torch.float64:
        return "it has no float64"
    return f"it takes at most {MAX_BOXES} boxes" if len(boxes) > MAX_BOXES else None


@fused_route(NMS, DTYPES + INTEGERS, declines)
def _fused(
    out: Tensor,
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    max_output: int | None,
) -> None:
    from ascend_ops.npu.fused.kernels import nms as kernels

    if len(out) > 0:
        count, (area_share, thresholds) = out.new_empty(()), comparison(iou_threshold)
        fill_kept(out, count, boxes, scores, idxs, kernels, [area_share], thresholds, _TILES)
        out.resize_(int(count))


def comparison(iou: float) -> tuple[float, tuple[float, ...]]:
    """Returns the area factor for the kernels' table, and the kernels' tuple of thresholds."""
    threshold = Threshold.of(iou)
    area_share = threshold.below / (1 + threshold.below) if iou >= 0 else 0.0
    # Near a tie, the other box's area is at most 1 / threshold times this one's.
    doubt = _ROUNDING * (1 + 1 / min(iou, 1)) if iou > _ROUNDING else math.inf
    return area_share, (doubt, *threshold)


def fill_kept(
    kept: Tensor,
    count: Tensor,
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    kernels: ModuleType,
    aids: Sequence[Tensor | float],
    thresholds: Sequence[float],
    tiles: tuple[int, int],
) -> None:
    """Runs NMS with the module `kernels`, which handles one shape of box.

    `aids` are passed to its `prepare`, and `thresholds` to its `mark_overlaps`.
    """
    length = len(boxes)
    boxes = boxes if boxes.is_floating_point() else boxes.float()
    table = boxes.new_empty(kernels.FIELDS.value + 2, length, dtype=torch.float32)
    keys = boxes.new_empty(length, dtype=torch.float32)
    words = table.t() if idxs is None else _as_words(idxs)  # a dummy without categories
    word_count = 0 if idxs is None else words.shape[1]
    strides = *boxes.stride(), scores.stride(0), words.stride(0)
    arguments = scores, words, table, keys, *aids, length, *strides, word_count
    launch(kernels.prepare, math.ceil(length / tiles[0]), boxes, *arguments, TILE=tiles[0])

    order = keys.sort(descending=True, stable=True).indices
    bits = table.view(torch.int32)
    negative_zero = None if idxs is None else -(2**31) * idxs.is_floating_point()
    suppress(
        *(kept, count, order, kernels.mark_overlaps),
        *(bits, bits.index_select(1, order), length, negative_zero, *thresholds),
        TILE=tiles[1],
    )


def _as_words(idxs: Tensor) -> Tensor:
    """Views each category as a row of one or two values that stay distinct in float32."""
    column = idxs.as_strided((len(idxs), 1), (idxs.stride(0), 1))
    if idxs.element_size() >= 4:
        return column.view(torch.float32)  # the kernels only copy these bits
    signed = {1: torch.int8, 2: torch.int16}[idxs.element_size()]
    return column if idxs.is_floating_point() else column.view(signed)


class Threshold(NamedTuple):
    """An IoU threshold as float32 values, with which a kernel can compare without dividing.

    A float32 exceeds the threshold if it exceeds `below`. `above` is the next float32. Whether a
    quotient rounds to `below` or `above` changes at their midpoint, which is `(head + middle +
    tail) / lift ** 2`.
    """

    below: float
    above: float
    lift: float
    head: float
    middle: float
    tail: float

    @classmethod
    def of(cls, threshold: float) -> "Threshold":
        if threshold < 0:  # every IoU except NaN exceeds a negative threshold
            return cls(math.inf, -1.0, 1.0, 0.0, 0.0, 0.0)
        below = np.float32(min(threshold, 2.0))
        if float(below) > threshold:
            below = np.nextafter(below, np.float32(0))
        above = np.nextafter(below, np.float32(3))
        fraction, exponent = math.frexp((float(below) + float(above)) / 2)
        lifts = -exponent // 2
        unit = 2.0 ** (exponent + 2 * lifts - 25)
        bits = int(fraction * 2**25)
        pieces = (unit * (bits & mask) for mask in (0xFFF << 13, 0xFFF << 1, 1))
        return cls(float(below), float(above), 2.0**lifts, *pieces)
