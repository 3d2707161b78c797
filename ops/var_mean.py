"""var_mean: variance and mean in one pass."""

import math
from collections.abc import Sequence
from typing import Any, SupportsFloat

import torch
from torch import Tensor

from ascend_ops import _cpu, meta
from ascend_ops._arguments import Integers, as_bool, as_float, as_ints, check_tensor
from ascend_ops._operator import Operator
from ascend_ops._precision import widened
from ascend_ops._transforms import register_derivatives, register_vmap

Moments = tuple[Tensor, Tensor]


def var_mean(
    input: Tensor,
    dim: Integers | None = None,
    *,
    correction: SupportsFloat = 1,
    keepdim: bool = False,
) -> Moments:
    """``sum((x - mean) ** 2) / max(N - correction, 0)`` and the mean, over ``dim``.

    On the CPU, sums are float64 and each result is rounded once. Constant input has variance
    exactly 0. A slice that is empty, or holds NaN or an infinity, has variance NaN.

    Args:
        input: float16, bfloat16, float32 or float64, with any strides.
        dim: distinct dimensions to reduce. ``None`` or an empty sequence means all.
        correction: 0 or more, and may be fractional.
        keepdim: whether the reduced dimensions stay, with size 1.

    Returns:
        ``(variance, mean)``, contiguous and in the dtype of ``input``.
    """
    op = "var_mean"
    check_tensor(op, "input", input)
    return VAR_MEAN.op(
        input,
        [] if dim is None else as_ints(op, "dim", dim),
        as_float(op, "correction", correction),
        as_bool(op, "keepdim", keepdim),
    )


def reference(input: Tensor, dim: Sequence[int], correction: float, keepdim: bool) -> Moments:
    dims = meta.reduced_dims(input.dim(), dim)
    values = input.double()
    # float64 has no wider type, so slices whose sums could overflow are scaled down meanwhile.
    huge = (values.abs() > 2.0**480).any(dims, keepdim=True)
    scale = torch.where(huge, 2.0**-600, values.new_ones(()))
    values = values * scale
    rough = values.mean(dims, keepdim=True)
    mean = torch.where(rough.isfinite(), rough + (values - rough).mean(dims, keepdim=True), rough)
    squares = _centered(values, mean, dims).square().sum(dims, keepdim=True)
    variance = squares / max(_count(input, dims) - correction, 0) / scale / scale
    moments = variance, mean / scale
    return moments if keepdim else (moments[0].squeeze(dims), moments[1].squeeze(dims))


VAR_MEAN = Operator(
    "var_mean(Tensor input, int[] dim, float correction, bool keepdim) -> (Tensor, Tensor)",
    meta.var_mean,
    reference,
)


@VAR_MEAN.cpu_kernel
def _on_cpu(out: Moments, input: Tensor, dim: Sequence[int], correction: float, _: bool) -> None:
    dims = meta.reduced_dims(input.dim(), dim)
    _cpu.kernels.var_mean.default(_cpu.width, *out, input, dims, correction)


def _count(input: Tensor, dims: Sequence[int]) -> int:
    return math.prod(input.shape[dim] for dim in dims)


def _centered(input: Tensor, mean: Tensor, dims: Sequence[int]) -> Tensor:
    """`input` less its mean. The given mean is rounded, so it serves only as a first guess."""
    near = widened(input) - mean.detach()
    return near - near.mean(list(dims), keepdim=True)


def _spread(reduced: Tensor, input: Tensor, dims: Sequence[int]) -> Tensor:
    """`reduced` widened, in a shape that broadcasts against `input`."""
    return widened(reduced).reshape([1 if d in dims else n for d, n in enumerate(input.shape)])


def _per_degree(value: Tensor, count: int, correction: float) -> Tensor:
    return value / torch.sym_max(count - correction, 0.0)


def _setup_context(
    ctx: Any, output: Moments, input: Tensor, dim: Sequence[int], correction: float, _: bool
) -> None:
    ctx.save_for_backward(input, output[1])
    ctx.dims, ctx.correction = meta.reduced_dims(input.dim(), dim), correction


def _backward(ctx: Any, grad_variance: Tensor | None, grad_mean: Tensor | None) -> Tensor:
    input, mean = ctx.saved_tensors
    count = _count(input, ctx.dims)
    terms = []
    if grad_variance is not None:
        slope = _per_degree(2 * _spread(grad_variance, input, ctx.dims), count, ctx.correction)
        terms.append(slope * _centered(input, _spread(mean, input, ctx.dims), ctx.dims))
    if grad_mean is not None:
        terms.append(_spread(grad_mean, input, ctx.dims) / count)
    return sum(terms[1:], terms[0]).to(input.dtype).expand_as(input)


def _jvp(
    tangents: Sequence[Tensor],
    output: Moments,
    input: Tensor,
    dim: Sequence[int],
    correction: float,
    keepdim: bool,
) -> Moments:
    dims, tangent = meta.reduced_dims(input.dim(), dim), widened(tangents[0])
    centered = _centered(input, _spread(output[1], input, dims), dims)
    variance = _per_degree(
        2 * (centered * tangent).sum(dims, keepdim), _count(input, dims), correction
    )
    return variance.to(input.dtype), tangent.mean(dims, keepdim).to(input.dtype)


def _vmap(
    size: int, _: Any, input: Tensor, dim: Sequence[int], correction: float, keepdim: bool
) -> Moments:
    if input.dim() == 1:  # samples are 0-d, and an empty `dim` would reduce the batch
        return VAR_MEAN.op(input[:, None], [1], correction, False)
    dims = [d + 1 for d in meta.reduced_dims(input.dim() - 1, dim)]
    return VAR_MEAN.op(input, dims, correction, keepdim)


register_derivatives(VAR_MEAN, setup_context=_setup_context, backward=_backward, jvp=_jvp)
register_vmap(VAR_MEAN, _vmap)
