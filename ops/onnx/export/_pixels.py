"""Reads a feature map with Gather, for cases where no ONNX node gives our result."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from ascend_ops.onnx.export._nodes import DataType, Value, constant, op, reshaped

OUTSIDE = -1  # a row or a column that reads as 0


class Tap(NamedTuple):
    pixel: Value  # an integer-valued float coordinate along one axis, or OUTSIDE
    weight: Value


class PixelTable:
    """A feature map [N, C, H, W], stored as one row of C channels for each pixel."""

    def __init__(self, values: Value, sizes: Sequence[Value]) -> None:
        images, channels, height, width = sizes
        self._height, self._width = op.Add(height, constant(1)), op.Add(width, constant(1))
        # OUTSIDE reads this zero padding, since a weight of 0 would make an infinite pixel NaN.
        padded = op.Pad(values, constant([0, 0, 1, 1, 0, 0, 0, 0]))
        pixels = op.Mul(images, op.Mul(self._height, self._width))
        self._rows = reshaped(op.Transpose(padded, perm=[0, 2, 3, 1]), pixels, channels)
        self._pixels, self._first = pixels, constant(1)  # the first column after the padding

    @staticmethod
    def joined(tables: Sequence["PixelTable"], which: Value) -> "PixelTable":
        """Returns one table in which each read goes to the table that `which` selects."""

        def chosen(values: Iterable[Value]) -> Value:
            return op.Gather(op.Concat(*values, axis=0), which)

        joint = copy.copy(tables[0])
        joint._rows = op.Concat(*(table._rows for table in tables), axis=0)
        joint._height = chosen(table._height for table in tables)
        joint._width = chosen(table._width for table in tables)
        sizes = (table._pixels for table in tables[:-1])
        joint._first = chosen(itertools.accumulate(sizes, op.Add, initial=constant([1])))
        return joint

    def read(self, image: Value, row: Value, column: Value) -> Value:
        """Returns the pixels [..., C]. The arguments are integer-valued floats, and broadcast."""
        image, row, column = (op.Cast(each, to=DataType.INT64) for each in (image, row, column))
        row = op.Add(op.Mul(image, self._height), op.Add(row, constant(1)))
        return op.Gather(self._rows, op.Add(op.Mul(row, self._width), op.Add(column, self._first)))

    def interpolate(self, image: Value, rows: Sequence[Tap], columns: Sequence[Tap]) -> Value:
        terms = [
            op.Mul(
                self.read(image, row.pixel, column.pixel),
                op.Unsqueeze(op.Mul(row.weight, column.weight), constant([-1])),
            )
            for row in rows
            for column in columns
        ]
        return reduce(op.Add, terms)
