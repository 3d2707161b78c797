"""Nodes that reduce along axes."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ascend_ops.onnx.nodes.axes import normalize_axis
from ascend_ops.onnx.nodes.precision import as_real, power_of_two_below, safe_sqrt, widen
from ascend_ops.onnx.nodes.unsigned import from_sortable, to_signed, to_sortable
from ascend_ops.onnx.signature import Converter, Flag, Ints, NoGradTensor, Number


def _reduce(
    function: Callable[[Tensor, list[int]], Tensor],
    data: Tensor,
    axes: Ints = None,
    *,
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
) -> Tensor:
    """Applies ONNX's rules for axes to ``function``, which must keep the dims that it reduces."""
    if data.dim() == 0 or (not axes and noop_with_empty_axes):
        # Each element is then a reduction of its own, which still takes a norm's absolute value.
        return function(data.unsqueeze(0), [0]).squeeze(0)
    dims = sorted(
        {normalize_axis("Reduce", axis, data.dim()) for axis in axes or range(data.dim())}
    )
    result = function(data, dims)
    return result if keepdims else result.squeeze(dims)


def _sum(data: Tensor, dims: list[int]) -> Tensor:
    return to_signed(data).sum(dims, keepdim=True).to(data.dtype)


def _mean(data: Tensor, dims: list[int]) -> Tensor:
    if data.is_floating_point():
        return data.mean(dims, keepdim=True)
    count = math.prod([data.shape[dim] for dim in dims])
    return to_signed(data).sum(dims, keepdim=True).div(count, rounding_mode="trunc").to(data.dtype)


def _product(data: Tensor, dims: list[int]) -> Tensor:
    result = widen(to_signed(data))
    for dim in dims:
        result = result.prod(dim, keepdim=True)
    return result.to(data.dtype)


def _extreme(largest: bool, data: Tensor, dims: list[int]) -> Tensor:
    keys = to_sortable(data)
    for dim in dims:
        # ONNX defines the result for an empty axis, which torch refuses.
        if not statically_known_true(keys.shape[dim] > 0):
            sizes = [1 if axis == dim else n for axis, n in enumerate(keys.shape)]
            keys = torch.cat([keys, keys.new_full(sizes, _initial_value(data.dtype, largest))], dim)
        keys = keys.amax(dim, keepdim=True) if largest else keys.amin(dim, keepdim=True)
    return from_sortable(keys, data.dtype)


def _initial_value(dtype: torch.dtype, largest: bool) -> float:
    """Returns the identity element of the maximum, or of the minimum."""
    if dtype.is_floating_point:
        return -math.inf if largest else math.inf
    if dtype == torch.bool:
        return not largest
    limits = torch.iinfo(torch.int64 if dtype == torch.uint64 else dtype)
    return limits.min if largest else limits.max


def largest_magnitude(x: Tensor, dims: list[int]) -> Tensor:
    """Returns the largest absolute value, without a gradient. An empty slice gives 0."""
    return _extreme(True, x.detach().abs(), dims).clamp(min=0)


def scaled_norm(x: Tensor, dims: list[int], p: int) -> tuple[Tensor, Tensor]:
    """Returns the p-norm of ``x / unit``, and ``unit``, which prevents overflow and underflow."""
    unit = power_of_two_below(largest_magnitude(x, dims))
    if p == 1:
        return (x / unit).abs().sum(dims, keepdim=True), unit
    return safe_sqrt((x / unit).square().sum(dims, keepdim=True)), unit


def _l2(data: Tensor, dims: list[int]) -> Tensor:
    norm, unit = scaled_norm(as_real(data), dims, 2)
    return (norm * unit).to(data.dtype)


def _log_sum(data: Tensor, dims: list[int]) -> Tensor:
    x = as_real(data)
    # Only huge terms are scaled, since for a sum near 1 the two logarithms would cancel.
    huge = math.sqrt(torch.finfo(x.dtype).max)
    unit = power_of_two_below((largest_magnitude(x, dims) / huge).clamp(min=1))
    return ((x / unit).sum(dims, keepdim=True).log() + unit.log()).to(data.dtype)


def _log_sum_exp(data: Tensor, dims: list[int]) -> Tensor:
    """Computes log-sum-exp. torch's version gives 0 for [0, -20], where the result is 2e-9."""
    x = as_real(data)
    largest = _extreme(True, x.detach(), dims)
    shift = largest.where(largest.isfinite(), 0)
    # The largest terms are exactly 1, and are summed separately, so that tiny terms are not lost.
    ones = (x == shift).to(x.dtype)
    others = ((x - shift).exp() - ones).sum(dims, keepdim=True)
    return (shift + (others + (ones.sum(dims, keepdim=True) - 1)).log1p()).to(data.dtype)


def _arg_extreme(
    function: Callable[..., Tensor],
    data: NoGradTensor,
    *,
    axis: int = 0,
    keepdims: Flag = 1,
    select_last_index: Flag = 0,
) -> Tensor:
    if select_last_index:
        return data.shape[axis] - 1 - function(to_sortable(data).flip(axis), axis, bool(keepdims))
    return function(to_sortable(data), axis, bool(keepdims))


def global_average_pool(x: Tensor) -> Tensor:
    return _reduce(_mean, x, list(range(2, x.dim())), noop_with_empty_axes=1)


def global_max_pool(x: Tensor) -> Tensor:
    return _reduce(partial(_extreme, True), x, list(range(2, x.dim())), noop_with_empty_axes=1)


def cum_sum(x: Tensor, axis: Number, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
    axis = normalize_axis("CumSum", axis, x.dim())
    terms = to_signed(x).flip(axis) if reverse else to_signed(x)
    if exclusive:
        terms = torch.constant_pad_nd(terms, [0, 0] * (x.dim() - 1 - axis) + [1, 0])
    sums = terms.cumsum(axis).narrow(axis, 0, x.shape[axis])
    return (sums.flip(axis) if reverse else sums).to(x.dtype)


CONVERTERS: dict[str, Converter] = {
    "ArgMax": partial(_arg_extreme, torch.argmax),
    "ArgMin": partial(_arg_extreme, torch.argmin),
    "CumSum": cum_sum,
    "GlobalAveragePool": global_average_pool,
    "GlobalMaxPool": global_max_pool,
    "ReduceL2": partial(_reduce, _l2),
    "ReduceLogSum": partial(_reduce, _log_sum),
    "ReduceLogSumExp": partial(_reduce, _log_sum_exp),
    "ReduceMax": partial(_reduce, partial(_extreme, True)),
    "ReduceMean": partial(_reduce, _mean),
    "ReduceMin": partial(_reduce, partial(_extreme, False)),
    "ReduceProd": partial(_reduce, _product),
    "ReduceSum": partial(_reduce, _sum),
}
