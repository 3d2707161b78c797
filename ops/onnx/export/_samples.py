"""RoI align with Gather, for a fixed number of samples, rounding in the same order as our kernels.

Samples are [K, PH, PW, ratio, ratio]. Each of a box's axes has two of the last four dimensions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ascend_ops.onnx.export._nodes import (
    DataType,
    Value,
    cast,
    clamp,
    columns,
    compute_dtype,
    constant,
    op,
    shape_of,
)
from ascend_ops.onnx.export._pixels import OUTSIDE, PixelTable, Tap
from ascend_ops.onnx.export._pooling import Boxes
from ascend_ops.onnx.export._sines import cosine_and_sine


class Maps(NamedTuple):
    """The feature maps, and the size of the one that each box reads."""

    table: PixelTable
    height: Value
    width: Value

    @staticmethod
    def of(input: Value) -> "Maps":
        dtype, sizes = compute_dtype(input), [shape_of(input, [dim]) for dim in range(4)]
        table = PixelTable(cast(input, input.dtype, dtype), sizes)
        return Maps(table, *(op.Cast(size, to=dtype) for size in sizes[2:]))

    @staticmethod
    def of_pyramid(features: Sequence[Value], levels: Value) -> "Maps":
        """Returns the maps of a feature pyramid. `levels` is [K, 1], and must be in range."""
        tables, heights, widths = zip(*map(Maps.of, features), strict=True)
        levels = _per_box(levels)
        sizes = (op.Gather(op.Concat(*each, axis=0), levels) for each in (heights, widths))
        return Maps(PixelTable.joined(tables, levels), *sizes)


@dataclass
class Sampling:
    name: str
    counts: Sequence[int]
    ratio: int
    aligned: bool
    dtype: DataType

    def upright_means(self, maps: Maps, boxes: Boxes) -> Value:
        self._check_ratio(
            "CANN", "its RoiAlign miscounts adaptive samples, and leaves flat boxes unwritten"
        )
        corners = op.Sub(_per_box(boxes.corners), self._number(self.aligned / 2))
        x1, y1, x2, y2 = (columns(corners, column) for column in range(4))
        y = self._positions(0, y1, self._side(op.Sub(y2, y1)))
        x = self._positions(1, x1, self._side(op.Sub(x2, x1)))
        return self._means(maps, boxes, y, x)

    def rotated_means(self, maps: Maps, boxes: Boxes) -> Value:
        self._check_ratio("ONNX", "no node samples a rotated box adaptively")
        values = _per_box(boxes.corners)
        cx, cy = (op.Sub(columns(values, i), self._number(self.aligned / 2)) for i in (0, 1))
        width, height = (self._side(columns(values, i)) for i in (2, 3))
        v = self._positions(0, op.Mul(height, self._number(-0.5)), height)
        u = self._positions(1, op.Mul(width, self._number(-0.5)), width)
        cosine, sine = cosine_and_sine(columns(values, 4), self.dtype)
        y = op.Add(op.Sub(cy, op.Mul(u, sine)), op.Mul(v, cosine))
        x = op.Add(op.Add(cx, op.Mul(u, cosine)), op.Mul(v, sine))
        return self._means(maps, boxes, y, x)

    def _check_ratio(self, target: str, reason: str) -> None:
        if self.ratio <= 0:
            raise ValueError(
                f"{self.name}: sampling_ratio must be positive for {target}, got {self.ratio}; "
                + reason
            )

    def _number(self, value: float | np.ndarray) -> Value:
        return constant(value, self.dtype)

    def _side(self, length: Value) -> Value:
        return length if self.aligned else op.Max(length, self._number(1))

    def _positions(self, axis: int, low: Value, length: Value) -> Value:
        length = op.Div(length, self._number(self.counts[axis]))
        bin_numbers = np.arange(self.counts[axis]).reshape(-1, *[1] * (3 - axis))
        centers = (np.arange(self.ratio) + 0.5).reshape(-1, *[1] * (1 - axis))
        start = op.Add(low, op.Mul(self._number(bin_numbers), length))
        offset = op.Div(op.Mul(self._number(centers), length), self._number(self.ratio))
        return op.Add(start, offset)

    def _means(self, maps: Maps, boxes: Boxes, y: Value, x: Value) -> Value:
        taps = _taps(y, maps.height, self.dtype), _taps(x, maps.width, self.dtype)
        samples = maps.table.interpolate(_per_box(boxes.images), *taps)
        sums = op.ReduceSum(samples, constant([3, 4]), keepdims=0)
        means = op.Transpose(op.Div(sums, self._number(self.ratio**2)), perm=[0, 3, 1, 2])
        return op.Add(means, boxes.nan_if_bad)


def _per_box(matrix: Value) -> Value:
    return op.Unsqueeze(matrix, constant([2, 3, 4]))


def _taps(position: Value, size: Value, dtype: DataType) -> list[Tap]:
    """Returns the two bilinear taps. A position up to one pixel outside reads the edge pixel."""
    zero, one, outside = (constant(n, dtype) for n in (0, 1, OUTSIDE))
    inside = op.Equal(clamp(position, constant(-1, dtype), size), position)  # false for NaN
    last = op.Sub(size, one)
    position = clamp(op.Where(inside, position, zero), zero, last)
    below = op.Floor(position)
    above, fraction = op.Min(op.Add(below, one), last), op.Sub(position, below)
    return [
        Tap(op.Where(inside, below, outside), op.Sub(one, fraction)),
        Tap(op.Where(inside, above, outside), fraction),
    ]
