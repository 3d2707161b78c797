"""What the translations of the RoI pooling operators share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ascend_ops.onnx.export._nodes import (
    END,
    DataType,
    Value,
    axes,
    cast,
    clamp,
    compute_dtype,
    constant,
    finite_rows,
    op,
    shape_of,
    slice_axis,
)


class Boxes(NamedTuple):
    """Boxes that are safe for any runtime. A box with a bad coordinate or image index is zeroed."""

    images: Value  # [K, 1]
    corners: Value  # [K, 4], in pixels of the feature map; or [K, 5] for rotated boxes
    valid: Value  # [K, 1]
    nan_if_bad: Value  # [K, 1, 1, 1]: NaN for a bad box, and else 0


def factors_of(scale: Sequence[float], rotated: bool) -> list[float]:
    """Returns the factors that scale each column after the image index to feature map pixels."""
    height, width = scale
    return [width, height] * 2 + [1.0] * rotated


def safe_boxes(
    input: Value, boxes: Value, scale: Sequence[float], dtype: DataType, rotated: bool = False
) -> Boxes:
    """Returns `Boxes` with images and corners in `dtype`.

    `nan_if_bad` is in the input's compute dtype.
    """
    return chosen_boxes(input, boxes, constant(factors_of(scale, rotated), dtype), dtype, None)


def chosen_boxes(
    input: Value, boxes: Value, factors: Value, dtype: DataType, chosen: Value | None
) -> Boxes:
    """Works like `safe_boxes`, but also marks a box as bad where `chosen` [K, 1] is false."""
    exact = compute_dtype(boxes)
    boxes = cast(boxes, boxes.dtype, exact)
    images, corners = slice_axis(boxes, 1, 0, 1), cast(slice_axis(boxes, 1, 1, END), exact, dtype)
    last = op.Cast(op.Sub(shape_of(input, [0]), constant(1)), to=exact)
    nearest = clamp(op.Floor(images), constant(0, exact), last)
    valid = op.And(op.Equal(images, nearest), finite_rows(corners, dtype))
    valid = valid if chosen is None else op.And(valid, chosen)

    zero = constant(0, dtype)
    corners = op.Mul(op.Where(valid, corners, zero), factors)
    nan_if_bad = op.Where(valid, *(constant(n, compute_dtype(input)) for n in (0, math.nan)))
    images = op.Where(valid, cast(images, exact, dtype), zero)
    return Boxes(images, corners, valid, op.Unsqueeze(nan_if_bad, axes(2, 3)))


def bins(name: str, output_size: Sequence[Any]) -> list[int]:
    if not all(isinstance(size, int) for size in output_size):
        raise ValueError(f"{name}: output_size must be constant for ONNX, got a dynamic size")
    return list(output_size)
