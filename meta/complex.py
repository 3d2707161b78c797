"""The shape rule of complex."""

from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS, check_device, check_dtype, known, require, wrap_dims

COMPLEX_OF = {
    torch.float16: torch.complex32,
    torch.float32: torch.complex64,
    torch.float64: torch.complex128,
}
PART_DTYPES = tuple(COMPLEX_OF)


def broadcast_shape(real: Sequence[int], imag: Sequence[int]) -> list[int]:
    """Returns the broadcast shape. As in NumPy, a size of 1 broadcasts to any size, even 0."""
    shape = []
    for a, b in zip_longest(reversed(real), reversed(imag), fillvalue=1):
        if known(a == 1):
            a = b
        elif not known(b == 1):
            require(
                a == b,
                lambda: f"complex: real and imag must broadcast, got {list(real)} and {list(imag)}",
            )
        shape.append(a)
    return shape[::-1]


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Returns a dense tensor with the memory order of the first input that is not broadcast."""
    check_dtype("complex", "real", real, PART_DTYPES)
    check_dtype("complex", "imag", imag, (real.dtype,))
    check_device("complex", "imag", imag, "real", real)
    shape, dtype = broadcast_shape(real.shape, imag.shape), COMPLEX_OF[real.dtype]
    for part in (real, imag):
        if _fills(part, shape):
            return _empty_like(part, dtype)
    return real.new_empty(shape, dtype=dtype)


def ordered_sum(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Returns the sum over `dims`, which is the gradient of a tensor broadcast along them."""
    check_dtype("ordered_sum", "input", input, FLOATS)
    dims = wrap_dims("ordered_sum", "dims", dims, input.dim())
    return input.new_empty([1 if d in dims else size for d, size in enumerate(input.shape)])


def _empty_like(part: Tensor, dtype: torch.dtype) -> Tensor:
    if part.is_cpu or part.is_meta or part.dim() < 2:
        return torch.empty_like(part, dtype=dtype)
    # In early releases of torch_npu, empty_like is always contiguous.
    layout = torch.empty_like(torch.empty_strided(part.shape, part.stride(), device="meta"))
    return part.new_empty_strided(part.shape, layout.stride(), dtype=dtype)


def _fills(part: Tensor, shape: Sequence[int]) -> bool:
    if part.dim() != len(shape):
        return False
    for size, stride, wanted in zip(part.shape, part.stride(), shape, strict=True):
        if not known(size == wanted) or known(stride == 0):
            return False
    return True
