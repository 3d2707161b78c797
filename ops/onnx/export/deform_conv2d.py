"""deform_conv2d as one DeformConv, which ONNX has from opset 19."""

from typing import Any

from onnxscript import evaluator, opset19

from ascend_ops.onnx.export._nodes import END, Value, cast, compute_dtype, constant, op
from ascend_ops.onnx.export._table import translates

_FAR = 2**30  # runtimes convert positions to int32


@translates("ascend_ops::deform_conv2d")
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
    # torch would write the node into a file of any opset. It translates at 18 for all below.
    recorder: Any = evaluator.default()
    if recorder.opset.version < 19:
        raise ValueError("deform_conv2d: opset_version must be at least 19, got 18 or less")
    channels, planes = input.shape[1], offset.shape[1]
    _, group_inputs, *kernel = weight.shape
    if not all(isinstance(size, int) for size in (channels, planes, group_inputs, *kernel)):
        raise ValueError(
            "deform_conv2d: ONNX needs static channels and a static kernel, got input "
            f"{input.shape}, offset {offset.shape} and weight {weight.shape}"
        )
    dtype = compute_dtype(input)
    values, offset, weight, bias, mask = (
        None if each is None else cast(each, each.dtype, dtype)
        for each in (input, offset, weight, bias, mask)
    )
    # ONNX leaves an offset that is not finite to the runtime, so its NaN goes by way of the mask.
    zeros = op.Sub(offset, offset)
    of_y, of_x = (
        op.Slice(zeros, constant([axis]), constant([END]), constant([1]), constant([2]))
        for axis in (0, 1)
    )
    near = op.Clip(offset, constant(-_FAR, dtype), constant(_FAR, dtype))
    node: Any = opset19.DeformConv
    out = node(
        values,
        weight,
        op.Where(op.IsNaN(zeros), constant(0, dtype), near),
        bias,
        op.Add(op.Add(of_y, of_x), constant(1, dtype) if mask is None else mask),
        dilations=list(dilation),
        group=channels // group_inputs,
        kernel_shape=kernel,
        offset_group=planes // (2 * kernel[0] * kernel[1]),
        pads=[*padding, *padding],
        strides=list(stride),
    )
    return cast(out, dtype, input.dtype)


@translates("torchvision::deform_conv2d")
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
