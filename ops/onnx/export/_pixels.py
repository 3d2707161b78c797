"""Reads a feature map with Gather, where no node with our meaning is at hand."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from ascend_ops.onnx.export._nodes import DataType, Value, constant, op, reshaped

OUTSIDE = -1  # a row or a column that reads as 0


class Tap(NamedTuple):
    pixel: Value  # along one axis: a whole float in the feature map, or OUTSIDE
    weight: Value


class PixelTable:
    """[N, C, H, W] values as a row of C channels for each pixel."""

    def __init__(self, values: Value, sizes: Sequence[Value]) -> None:
        images, channels, height, width = sizes
        self._height, self._width = op.Add(height, constant(1)), op.Add(width, constant(1))
        # Zeros to read, since a weight of 0 would turn an infinite pixel into NaN.
        padded = op.Pad(values, constant([0, 0, 1, 1, 0, 0, 0, 0]))
        pixels = op.Mul(images, op.Mul(self._height, self._width))
        self._rows = reshaped(op.Transpose(padded, perm=[0, 2, 3, 1]), pixels, channels)
        self._pixels, self._first = pixels, constant(1)  # the column that follows the padding

    @staticmethod
    def joined(tables: Sequence["PixelTable"], which: Value) -> "PixelTable":
        """One table, in which each read goes to the one of `tables` that `which` names."""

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
        """The three are whole floats, which broadcast. The result has C as a last dimension."""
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
