"""Computes cosine and sine as our operators do, since Sin differs between runtimes."""

import math
from functools import partial, reduce

import numpy as np
import torch

from ascend_ops.onnx.export._nodes import DataType, Value, constant, op
from ascend_ops.shared.roi_rotation import series_coefficients

# The exporter's optimizer treats a tiny addend as 0, so the terms are scaled up. Scaling by a power
# of two changes no rounding.
_LIFT = 2.0**30


def cosine_and_sine(degrees: Value, dtype: DataType) -> tuple[Value, Value]:
    number = partial(constant, dtype=dtype)
    degrees = op.Mod(degrees, number(360), fmod=1)
    quarters = op.Round(op.Mul(degrees, number(1 / 90)))
    rest = op.Sub(degrees, op.Mul(quarters, number(90)))
    radians = op.Mul(rest, number(math.pi / 180))
    square = op.Mul(radians, radians)
    precision = torch.float64 if dtype == DataType.DOUBLE else torch.float32

    def series(first_power: int) -> Value:
        terms = (number(c * _LIFT) for c in series_coefficients(first_power, precision))
        total = reduce(lambda total, term: op.Add(op.Mul(total, square), term), terms)
        return op.Mul(total, number(1 / _LIFT))

    cosine, sine = series(0), op.Mul(series(1), radians)
    # Multiples of 90 degrees have a cosine and a sine of 0 or ±1, so this rotation is exact.
    place = op.Cast(op.Add(quarters, number(4)), to=DataType.INT64)
    c, s = (op.Gather(number(np.resize(n, 9)), place) for n in ([1, 0, -1, 0], [0, 1, 0, -1]))
    return op.Sub(op.Mul(cosine, c), op.Mul(sine, s)), op.Add(op.Mul(sine, c), op.Mul(cosine, s))
