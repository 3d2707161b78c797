"""var_mean: variance and mean in one pass."""

import functools
import math
from collections.abc import Sequence
from typing import Any, SupportsFloat

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator, cpu, fx_node, has_proxy
from ascend_ops.library.arguments import Integers, as_bool, as_float, as_ints, check_tensor
from ascend_ops.library.precision import rounded_once, widened
from ascend_ops.library.routes import may_be_fused
from ascend_ops.library.shortcut import can_skip_dispatcher
from ascend_ops.shared.folding import as_matrix, npu_cannot_copy, reshape_any

Moments = tuple[Tensor, Tensor]
_cached_dims = functools.lru_cache(64)(meta.reduced_dims)


def var_mean(
    input: Tensor,
    dim: Integers | None = None,
    *,
    correction: SupportsFloat = 1,
    keepdim: bool = False,
) -> Moments:
    """Returns the variance and the mean of ``input`` over ``dim``.

    The variance of N elements is ``sum((x - mean) ** 2) / max(N - correction, 0)``. On the CPU,
    sums are float64 and each result is rounded once. Constant input has variance exactly 0. A slice
    that is empty, or holds NaN or an infinity, has variance NaN.

    Args:
        input: float16, bfloat16, float32 or float64, with any strides.
        dim: distinct dimensions to reduce. ``None`` or an empty sequence means all.
        correction: the number that is subtracted from N. It is 0 or more, and may be fractional.
        keepdim: whether the reduced dimensions stay, with size 1.

    Returns:
        ``(variance, mean)``, contiguous and in the dtype of ``input``.
    """
    if has_proxy(input, dim, correction, keepdim):
        return fx_node(var_mean, input, dim, correction=correction, keepdim=keepdim)
    op = "var_mean"
    check_tensor(op, "input", input)
    return VAR_MEAN.fast_call(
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
    residual = (values - rough).mean(dims, keepdim=True)
    squares = (values - rough - residual).square().sum(dims, keepdim=True)
    variance = squares / max(_count(input, dims) - correction, 0) / scale / scale
    mean = torch.where(rough.isfinite(), rough + residual, rough) / scale
    if not keepdim:
        variance, mean = variance.squeeze(dims), mean.squeeze(dims)
    return rounded_once(variance, input.dtype), rounded_once(mean, input.dtype)


VAR_MEAN = Operator(
    "ascend_ops::var_mean(Tensor input, int[] dim, float correction, bool keepdim)"
    " -> (Tensor, Tensor)",
    meta.var_mean,
    reference,
    refuses={"npu float64": "no chip has float64 moments"},
)


@VAR_MEAN.cpu_kernel
def _on_cpu(
    out: Moments, input: Tensor, dim: Sequence[int], correction: float, keepdim: bool
) -> None:
    # `keepdim` is unused, but naming every argument avoids the cost of an adapter.
    dims = _cached_dims(input.dim(), tuple(dim))
    cpu.kernels.var_mean(cpu.width, *out, input, dims, correction)


def _count(input: Tensor, dims: Sequence[int]) -> int:
    return math.prod(input.shape[dim] for dim in dims)


def _mean(input: Tensor, dims: Sequence[int]) -> Tensor:
    # torch.mean is avoided because its last bits depend on the thread count.
    return VAR_MEAN.fast_call(input, list(dims), 0.0, True)[1]


def _centered(input: Tensor, mean: Tensor, dims: Sequence[int]) -> Tensor:
    """Returns `input` minus its mean. The given `mean` is rounded, so it is only a first guess."""
    near = widened(input) - _broadcastable(mean.detach(), input, dims)
    return near - _mean(near, dims)


def _broadcastable(reduced: Tensor, input: Tensor, dims: Sequence[int]) -> Tensor:
    """Returns `reduced` in at least float32, in a shape that broadcasts against `input`."""
    return widened(reduced.reshape([1 if d in dims else n for d, n in enumerate(input.shape)]))


def _per_degree(value: Tensor, count: int, correction: float) -> Tensor:
    return value / torch.sym_max(count - correction, 0.0)


def backward_reference(
    input: Tensor,
    mean: Tensor,
    grad_variance: Tensor | None,
    grad_mean: Tensor | None,
    dim: Sequence[int],
    correction: float,
) -> Tensor:
    dims = meta.reduced_dims(input.dim(), dim)
    count = _count(input, dims)
    total = None if grad_mean is None else _broadcastable(grad_mean, input, dims) / count
    if grad_variance is not None:
        slope = _per_degree(2 * _broadcastable(grad_variance, input, dims), count, correction)
        centered = _centered(input, mean, dims)
        total = slope * centered if total is None else torch.addcmul(total, slope, centered)
    assert total is not None
    return total.to(input.dtype).expand_as(input)


VAR_MEAN_BACKWARD = Operator(
    "ascend_ops::var_mean_backward(Tensor input, Tensor mean, Tensor grad_variance,"
    " Tensor? grad_mean, int[] dim, float correction) -> Tensor",
    meta.var_mean_backward,
    backward_reference,
)
VAR_MEAN_BACKWARD.differentiate_as(backward_reference)
VAR_MEAN_BACKWARD.reuses_memory = True


@VAR_MEAN_BACKWARD.cpu_kernel
def _backward_on_cpu(
    out: Tensor,
    input: Tensor,
    mean: Tensor,
    grad_variance: Tensor,
    grad_mean: Tensor | None,
    dim: Sequence[int],
    correction: float,
) -> None:
    # The kernel finds the means again, with more digits than `mean` has.
    grads = grad_variance.contiguous(), None if grad_mean is None else grad_mean.contiguous()
    dims = _cached_dims(input.dim(), tuple(dim))
    cpu.kernels.var_mean_backward(cpu.width, out, input, *grads, dims, correction)


def _backward(
    grads: Sequence[Tensor | None],
    input: Tensor,
    mean: Tensor,
    dim: Sequence[int],
    correction: float,
) -> Tensor:
    """Calls the backward operator only where it has a kernel: on the CPU, or the fused route.

    Otherwise it calls the reference, whose operators tracers and tensor subclasses already support.
    """
    arguments = input, mean, grads[0], grads[1], dim, correction
    if input.is_cpu and type(grads[0]) is Tensor and can_skip_dispatcher(input):
        return VAR_MEAN_BACKWARD.fast_call(*arguments)
    is_eager = not torch.compiler.is_compiling() and type(input) in (Tensor, torch.nn.Parameter)
    has_kernel = is_eager and input.device.type == "npu" and grads[0] is not None
    if has_kernel and may_be_fused(VAR_MEAN_BACKWARD):
        return VAR_MEAN_BACKWARD.op(*arguments)
    return backward_reference(*arguments)


def _jvp(
    tangent: Tensor, results: Moments, input: Tensor, dim: Sequence[int], correction: float
) -> tuple[Tensor, ...]:
    dims, mean = meta.reduced_dims(input.dim(), dim), results[1]
    tangent, count = widened(tangent), _count(input, dims)
    covariance = _mean(_centered(input, mean, dims) * tangent, dims)
    changes = _per_degree(covariance * (2 * count), count, correction), _mean(tangent, dims)
    return tuple(change.to(input.dtype).reshape(mean.shape) for change in changes)


VAR_MEAN.derivatives(
    ["input"],
    # A copy, since the caller may change the mean in place.
    save=lambda results: {"mean": results[1].clone()},
    backward=_backward,
    jvp=_jvp,
)


@VAR_MEAN.vmap
def _vmap(
    size: int, _: Any, input: Tensor, dim: Sequence[int], correction: float, keepdim: bool
) -> Moments:
    if input.dim() == 1:  # samples are 0-d, and an empty `dim` would reduce the batch
        return VAR_MEAN.fast_call(input[:, None], [1], correction, False)
    dims = [d + 1 for d in _cached_dims(input.dim() - 1, tuple(dim))]
    return VAR_MEAN.fast_call(input, dims, correction, keepdim)


def _folded(input: Tensor, dim: Sequence[int], correction: float, keepdim: bool) -> Any:
    """Reduces `input` as a matrix.

    The derivatives use stock operators, which support at most 8 dimensions on the NPU.
    """
    shape = meta.var_mean(input, dim, correction, keepdim)[0].shape
    matrix = as_matrix(input, meta.reduced_dims(input.dim(), dim))
    return tuple(
        reshape_any(moment, shape) for moment in VAR_MEAN.op(matrix, [1], correction, False)
    )


VAR_MEAN.differentiate_as(_folded, when=lambda input: npu_cannot_copy(input))
