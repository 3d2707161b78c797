"""Normalizations whose squares would overflow, underflow or cancel by ONNX's definitions."""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ascend_ops.onnx.dtypes import TORCH_DTYPES
from ascend_ops.onnx.nodes.axes import normalize_axis
from ascend_ops.onnx.nodes.precision import power_of_two_below, safe_sqrt, widen
from ascend_ops.onnx.nodes.reductions import largest_magnitude
from ascend_ops.onnx.signature import Constraint, Converter

StashType = Annotated[
    int,
    Constraint("a float dtype", lambda t: t in TORCH_DTYPES and TORCH_DTYPES[t].is_floating_point),
]


def _scaled(x: Tensor, dims: list[int], smallest: float) -> tuple[Tensor, Tensor]:
    """Returns ``x / unit`` and ``unit``, a power of two near ``max(abs(x), smallest)``."""
    unit = power_of_two_below(largest_magnitude(x, dims).clamp(min=smallest))
    return x / unit, unit


def _centered(x: Tensor, dims: list[int]) -> Tensor:
    """Subtracts the mean twice.

    Far from 0, the rounding error of the first mean is as large as the deviations.
    """
    deviation = x - x.mean(dims, keepdim=True)
    return deviation - deviation.mean(dims, keepdim=True)


def _positive(scaled_epsilon: Tensor, epsilon: float) -> Tensor:
    """Keeps a scaled epsilon above 0. If it underflowed, a constant slice would give 0 / 0."""
    floor = torch.finfo(scaled_epsilon.dtype).tiny ** 0.65  # the gradient has floor ** -1.5
    return scaled_epsilon.clamp(min=floor) if epsilon > 0 else scaled_epsilon


def _normalized(
    x: Tensor, dims: list[int], epsilon: float, stash_type: int, center: bool
) -> Tensor:
    """Normalizes ``x`` in at least float32, even if ``stash_type`` is narrower."""
    wide = x.to(torch.promote_types(widen(x).dtype, TORCH_DTYPES[stash_type]))
    values, unit = _scaled(wide, dims, math.sqrt(abs(epsilon)))
    if center:
        values = _centered(values, dims)
    mean_square = values.square().mean(dims, keepdim=True)
    return values / (mean_square + _positive(epsilon / unit / unit, epsilon)).sqrt()


def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: Annotated[int, Constraint("positive", lambda groups: groups > 0)],
    epsilon: float = 1e-5,
    stash_type: StashType = 1,
    opset: int,
) -> Tensor:
    """Before opset 21, ``scale`` and ``bias`` have an element for each group, not each channel."""
    if x.dim() < 2 or guard_or_false(x.shape[1] % num_groups != 0):
        raise ValueError(
            f"GroupNormalization: num_groups must divide the channels of shape {list(x.shape)}, "
            f"got {num_groups}"
        )
    groups = x.unflatten(1, (num_groups, x.shape[1] // num_groups))
    result = _normalized(groups, list(range(2, groups.dim())), epsilon, stash_type, center=True)
    shape = [num_groups, groups.shape[2] if opset >= 21 else 1] + [1] * (x.dim() - 2)
    return (result * scale.reshape(shape) + bias.reshape(shape)).flatten(1, 2).to(x.dtype)


def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: StashType = 1
) -> Tensor:
    dims = list(range(normalize_axis("RMSNormalization", axis, x.dim()), x.dim()))
    return (_normalized(x, dims, epsilon, stash_type, center=False) * scale).to(scale.dtype)


def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    """Here ``epsilon`` is added to the standard deviation."""
    dims = [normalize_axis("MeanVarianceNormalization", a, x.dim()) for a in axes or range(x.dim())]
    values, unit = _scaled(widen(x), dims, abs(epsilon))
    values = _centered(values, dims)
    deviation = safe_sqrt(values.square().mean(dims, keepdim=True))
    return (values / (deviation + _positive(epsilon / unit, epsilon))).to(x.dtype)


CONVERTERS: dict[str, Converter] = {
    "GroupNormalization": group_normalization,
    "MeanVarianceNormalization": mean_variance_normalization,
    "RMSNormalization": rms_normalization,
}
