"""Converters for torchair, Ascend's graph mode. Importing this module registers them.

``unsqueeze`` and ``reshape`` need none: they reach torchair as ATen views, which it turns into
Unsqueeze and Reshape nodes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torchair import register_fx_node_ge_converter
from torchair._ge_concrete_graph import ge_apis as ge
from torchair._ge_concrete_graph.fx2ge_converter import GeConcreteGraph
from torchair._ge_concrete_graph.utils import specific_op_input_layout, specific_op_output_layout
from torchair.ge import Const, DataType, Tensor, TensorSpec

from ascend_ops import meta

_OPS = torch.ops.ascend_ops
_FLOAT, _DOUBLE, _INT64 = DataType.DT_FLOAT, DataType.DT_DOUBLE, DataType.DT_INT64


def _cast(tensor: Tensor, source: int, target: int) -> Tensor:
    return tensor if source == target else ge.Cast(tensor, dst_type=target)


@register_fx_node_ge_converter(_OPS.complex.default)
def _complex(real: Tensor, imag: Tensor, meta_outputs: TensorSpec) -> Tensor:
    # The node's prototype does not promise to broadcast.
    if not statically_known_true(sym_eq(list(real.symsize), list(imag.symsize))):
        shape = ge.BroadcastArgs(ge.Shape(real, dtype=_INT64), ge.Shape(imag, dtype=_INT64))
        real, imag = ge.BroadcastTo(real, shape), ge.BroadcastTo(imag, shape)
    return ge.Complex(real, imag, Tout=meta_outputs.dtype)


@register_fx_node_ge_converter(_OPS.var_mean.default)
def _var_mean(
    input: Tensor, dim: Sequence[int], correction: float, keepdim: bool
) -> tuple[Tensor, Tensor]:
    """Two passes. GE's own variance node takes neither fractional corrections nor bfloat16."""
    dtype = _DOUBLE if input.dtype == _DOUBLE else _FLOAT
    dims = meta.reduced_dims(input.rank, dim)
    values, axes = _cast(input, input.dtype, dtype), Const(dims, _INT64)
    count = _count(input, dims, dtype)
    degrees = ge.Maximum(ge.Sub(count, Const(correction, dtype)), Const(0.0, dtype))

    # Taken from one of the slice's own values, the deviations of a constant slice are exactly 0.
    # In units of the slice's range, their squares cannot overflow.
    drops = ge.Sub(ge.ReduceMax(values, axes, keep_dims=True), values)
    unit = ge.Maximum(ge.ReduceMax(drops, axes, keep_dims=True), Const(1.0, dtype))
    drops = ge.RealDiv(drops, unit)
    deviations = ge.Sub(drops, ge.RealDiv(ge.ReduceSum(drops, axes, keep_dims=True), count))
    squares = ge.ReduceSum(ge.Square(deviations), axes, keep_dims=True)
    variance = ge.Mul(ge.Mul(ge.RealDiv(squares, degrees), unit), unit)
    if dims and not keepdim:
        variance = ge.Squeeze(variance, axis=dims)

    # Divided first, so that the sum cannot overflow; count / count makes an empty slice NaN.
    shares = ge.ReduceSum(ge.RealDiv(values, count), axes, keep_dims=keepdim)
    mean = ge.Mul(shares, ge.RealDiv(count, count))
    return _cast(variance, dtype, input.dtype), _cast(mean, dtype, input.dtype)


def _count(input: Tensor, dims: list[int], dtype: int) -> Tensor:
    count = math.prod(input.symsize[dim] for dim in dims)
    if isinstance(count, int):
        return Const(float(count), dtype)
    sizes = ge.Gather(ge.Shape(input, dtype=_INT64), Const(dims, _INT64))
    return ge.Cast(ge.ReduceProd(sizes, Const([0], _INT64)), dst_type=dtype)


def _in_float32(
    name: str, input: Tensor, boxes: Tensor, output_size: Any, node: Callable[..., Tensor]
) -> Tensor:
    """The ROI nodes take map and boxes in one dtype, so 16-bit maps widen and no box is rounded."""
    if input.dtype == _DOUBLE:
        raise TypeError(f"{name}: input must be float32 or 16-bit in GE graph mode, got float64")
    if not isinstance(output_size, list):
        raise ValueError(f"{name}: output_size must be constant in GE graph mode, got a symbol")
    pooled = node(_cast(input, input.dtype, _FLOAT), _cast(boxes, boxes.dtype, _FLOAT))
    specific_op_input_layout(pooled, indices=0, layout="NCHW")
    specific_op_output_layout(pooled, indices=0, layout="NCHW")
    return _cast(pooled, _FLOAT, input.dtype)


@register_fx_node_ge_converter(_OPS.roi_pool.default)
def _roi_pool(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], spatial_scale: Sequence[float]
) -> Tensor:
    def node(input: Tensor, boxes: Tensor) -> Tensor:
        return ge.ROIPooling(
            input,
            boxes,
            None,
            pooled_h=output_size[0],
            pooled_w=output_size[1],
            spatial_scale_h=spatial_scale[0],
            spatial_scale_w=spatial_scale[1],
        )

    return _in_float32("roi_pool", input, boxes, output_size, node)


@register_fx_node_ge_converter(_OPS.roi_align.default)
def _roi_align(
    input: Tensor,
    boxes: Tensor,
    output_size: Sequence[int],
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    def node(input: Tensor, boxes: Tensor) -> Tensor:
        height, width = spatial_scale
        if height != width:  # the node has one scale
            boxes = ge.Mul(boxes, Const([1.0, width, height, width, height], _FLOAT))
        return ge.ROIAlign(
            input,
            boxes,
            None,
            spatial_scale=height if height == width else 1.0,
            pooled_height=output_size[0],
            pooled_width=output_size[1],
            sample_num=max(sampling_ratio, 0),
            roi_end_mode=2 if aligned else 0,  # the two modes that are torchvision's
        )

    return _in_float32("roi_align", input, boxes, output_size, node)


@register_fx_node_ge_converter(_OPS.dense_copy.default)
def _dense_copy(input: Tensor) -> Tensor:
    return ge.TensorMove(input)


def _refuse(op: Any, message: str) -> None:
    """Left without a converter, torchair would pick a GE node by the operator's name."""

    def converter(*_: Any) -> None:
        raise NotImplementedError(message)

    register_fx_node_ge_converter(op)(converter)


_NO_GRADIENT = (
    "{}: GE graph mode has no gradient for it; compile under torch.no_grad(), "
    "or call it outside the compiled function"
)
_refuse(_OPS.roi_pool_with_argmax.default, _NO_GRADIENT.format("roi_pool"))
_refuse(_OPS.roi_pool_backward.default, _NO_GRADIENT.format("roi_pool"))
_refuse(_OPS.roi_align_backward.default, _NO_GRADIENT.format("roi_align"))
_refuse(
    _OPS.resolve_shape.default,
    "reshape: shape must be a sequence in GE graph mode, got a tensor",
)

_parse_node = GeConcreteGraph.parse_node


def _parse_node_but_nms(graph: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
    """Not a converter: torchair fails on a data-dependent size, wordlessly, before it calls one."""
    if target is _OPS.nms.default:
        raise NotImplementedError(
            "nms and batched_nms: GE graph mode cannot hold a result whose size depends on the "
            "data; call them outside the compiled function"
        )
    return _parse_node(graph, target, *args, **kwargs)


GeConcreteGraph.parse_node = _parse_node_but_nms
