"""The shape rules of var_mean and its gradient."""

from collections.abc import Sequence

from torch import Tensor

from ascend_ops.meta.checks import FLOATS, check_dtype, wrap_dims


def reduced_dims(rank: int, dim: Sequence[int]) -> list[int]:
    """Returns the sorted dimensions to reduce. A 0-d input accepts dim 0 or -1, and has none."""
    dims = wrap_dims("var_mean", "dim", dim, max(rank, 1))
    return dims if dims and rank else list(range(rank))


def var_mean(
    input: Tensor, dim: Sequence[int], correction: float, keepdim: bool
) -> tuple[Tensor, Tensor]:
    """Returns two contiguous tensors in the input's dtype."""
    check_dtype("var_mean", "input", input, FLOATS)
    if not correction >= 0:
        raise ValueError(f"var_mean: correction must be 0 or more, got {correction}")
    dims = reduced_dims(input.dim(), dim)
    if keepdim:
        shape = [1 if d in dims else size for d, size in enumerate(input.shape)]
    else:
        shape = [size for d, size in enumerate(input.shape) if d not in dims]
    return input.new_empty(shape), input.new_empty(shape)


def var_mean_backward(
    input: Tensor,
    mean: Tensor,
    grad_variance: Tensor,
    grad_mean: Tensor | None,
    dim: Sequence[int],
    correction: float,
) -> Tensor:
    """Returns the gradient in the input's dtype, and with the input's strides if it is dense."""
    slices = var_mean(input, dim, correction, False)[0].numel()
    for name, given in ("mean", mean), ("grad_variance", grad_variance), ("grad_mean", grad_mean):
        if given is not None:
            check_dtype("var_mean_backward", name, given, (input.dtype,))
            if given.numel() != slices or given.device != input.device:
                raise ValueError(
                    f"var_mean_backward: {name} must have {slices} elements on {input.device}, "
                    f"got {list(given.shape)} on {given.device}"
                )
    strides, step = [1] * input.dim(), 1
    for axis in sorted(range(input.dim()), key=input.stride):
        strides[axis], step = step, step * input.shape[axis]
    return input.new_empty_strided(input.shape, strides)
