"""deform_conv2d as one DeformConv from opset 19, and before that as Gathers and a MatMul.

GridSample is not used, because its normalized coordinates would round each position a second time.
"""

from typing import Any, NamedTuple

import numpy as np
from onnxscript import opset19

from ascend_ops.onnx.export._nodes import (
    END,
    DataType,
    Value,
    cast,
    compute_dtype,
    constant,
    op,
    reshaped,
    shape_of,
)
from ascend_ops.onnx.export._pixels import OUTSIDE, PixelTable, Tap
from ascend_ops.onnx.export._table import translates
from ascend_ops.onnx.export._target import TARGET

_FAR = 2**30  # runtimes convert positions to int32


class _Attributes(NamedTuple):
    """The attributes of a DeformConv node."""

    kernel_shape: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]
    group: int
    offset_group: int


@translates("ascend_ops::deform_conv2d", lowest_opset=14)
def _deform_conv2d(
    input: Value,
    offset: Value,
    weight: Value,
    bias: Value,
    mask: Value,
    stride: Any,
    padding: Any,
    dilation: Any,
) -> Value:
    channels, planes = input.shape[1], offset.shape[1]
    _, group_inputs, *kernel = weight.shape
    if not all(isinstance(size, int) for size in (channels, planes, group_inputs, *kernel)):
        raise ValueError(
            "deform_conv2d: ONNX needs static channels and a static kernel, got input "
            f"{input.shape}, offset {offset.shape} and weight {weight.shape}"
        )
    attributes = _Attributes(
        kernel_shape=kernel,
        strides=list(stride),
        pads=[*padding, *padding],
        dilations=list(dilation),
        group=channels // group_inputs,
        offset_group=planes // (2 * kernel[0] * kernel[1]),
    )
    write = _as_one_node if TARGET.get().opset >= 19 else _as_gathers
    out = write(input, offset, weight, bias, mask, attributes)
    return cast(out, compute_dtype(input), input.dtype)


def _in_dtype(dtype: DataType, *values: Value) -> list[Value]:
    return [None if value is None else cast(value, value.dtype, dtype) for value in values]


def _as_one_node(
    input: Value, offset: Value, weight: Value, bias: Value, mask: Value, attributes: _Attributes
) -> Value:
    dtype = compute_dtype(input)
    input, offset, weight, bias, mask = _in_dtype(dtype, input, offset, weight, bias, mask)
    # ONNX does not define the result for a non-finite offset, so the mask carries the NaN.
    zeros = op.Sub(offset, offset)
    of_y, of_x = (
        op.Slice(zeros, constant([axis]), constant([END]), constant([1]), constant([2]))
        for axis in (0, 1)
    )
    near = op.Clip(offset, constant(-_FAR, dtype), constant(_FAR, dtype))
    node: Any = opset19.DeformConv
    return node(
        input,
        weight,
        op.Where(op.IsNaN(zeros), constant(0, dtype), near),
        bias,
        op.Add(op.Add(of_y, of_x), constant(1, dtype) if mask is None else mask),
        **attributes._asdict(),
    )


def _as_gathers(
    input: Value, offset: Value, weight: Value, bias: Value, mask: Value, attributes: _Attributes
) -> Value:
    dtype, channels, group_inputs = compute_dtype(input), input.shape[1], weight.shape[1]
    images, outputs = shape_of(input, [0]), shape_of(weight, [0])
    in_sizes, out_sizes = ([shape_of(each, [dim]) for dim in (2, 3)] for each in (input, offset))
    input, offset, weight, bias, mask = _in_dtype(dtype, input, offset, weight, bias, mask)

    # Each offset group of each image counts as a separate image. Samples are [N * offset groups,
    # taps, OH, OW].
    planes = op.Mul(images, constant(attributes.offset_group))
    sizes = [planes, constant([channels // attributes.offset_group]), *in_sizes]
    table = PixelTable(reshaped(input, *sizes), sizes)
    kernel_pixels = np.indices(attributes.kernel_shape).reshape(2, -1, 1, 1)
    tap_count = kernel_pixels.shape[1]
    offset = reshaped(offset, planes, tap_count, 2, *out_sizes)
    taps = []
    for axis in (0, 1):
        starts = op.Mul(_count(out_sizes[axis], dtype), constant(attributes.strides[axis], dtype))
        shifts = kernel_pixels[axis] * attributes.dilations[axis] - attributes.pads[axis]
        regular = op.Add(op.Unsqueeze(starts, constant([1 - axis])), constant(shifts, dtype))
        position = op.Add(regular, op.Gather(offset, constant(axis), axis=2))
        taps.append(_taps(position, op.Cast(in_sizes[axis], to=dtype), dtype))
    samples = table.interpolate(op.Unsqueeze(_count(planes, dtype), constant([1, 2, 3])), *taps)
    if mask is not None:
        samples = op.Mul(samples, reshaped(mask, planes, tap_count, *out_sizes, 1))

    groups, depth = attributes.group, group_inputs * tap_count
    samples = op.Transpose(samples, perm=[0, 4, 1, 2, 3])
    out = op.MatMul(
        reshaped(weight, groups, op.Div(outputs, constant(groups)), depth),
        reshaped(samples, images, groups, depth, op.Mul(*out_sizes)),
    )
    out = reshaped(out, images, outputs, *out_sizes)
    return out if bias is None else op.Add(out, op.Unsqueeze(bias, constant([1, 2])))


def _count(size: Value, dtype: DataType) -> Value:
    return op.Cast(op.Range(constant(0), op.Squeeze(size, constant([0])), constant(1)), to=dtype)


def _taps(position: Value, size: Value, dtype: DataType) -> list[Tap]:
    """Returns the two bilinear taps. A non-finite position reads OUTSIDE, with NaN weights."""
    one, outside, below = constant(1, dtype), constant(OUTSIDE, dtype), op.Floor(position)
    fraction = op.Sub(position, below)
    return [
        Tap(op.Where(op.And(op.Greater(pixel, outside), op.Less(pixel, size)), pixel, outside), w)
        for pixel, w in [(below, op.Sub(one, fraction)), (op.Add(below, one), fraction)]
    ]


@translates("torchvision::deform_conv2d", lowest_opset=14)
def _torchvision(
    input: Value,
    weight: Value,
    offset: Value,
    mask: Value,
    bias: Value,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Value:
    steps = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
    return _deform_conv2d(input, offset, weight, bias, mask if use_mask else None, *steps)
