"""What all kernels share."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, compiled once for all sizes and addresses, so none compiles in a capture."""
    parameters = inspect.signature(function).parameters.values()
    values = [
        parameter.name for parameter in parameters if parameter.annotation is not tl.constexpr
    ]
    return triton.jit(function, do_not_specialize=values)


@triton.jit
def revealed(value: tl.tensor) -> tl.tensor:
    """An integer of a tuple that `launch.concealed` made."""
    return (value >> 4) - 2**32


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Passes NaN on, as the chip does. A plain `tl.maximum` adds comparisons and selections."""
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def load_strided(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Elements that are not adjacent, as dense float32. -0.0 and what is masked become 0.0.

    Each arrives in a 32-byte block of its own. The compiler would keep that spacing in all that
    follows, and compare such vectors by scalars. So the blocks are filled with zeros and summed.
    """
    block = tl.arange(0, 8)
    pointers, mask = tl.expand_dims(pointers, -1) + block, tl.expand_dims(mask, -1) & (block < 1)
    return tl.sum(tl.load(pointers, mask, other=0.0).to(tl.float32), -1)


@triton.jit
def store_strided(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """The reverse of `load_strided`, for a vector: spreads it over blocks just for the store."""
    block = tl.arange(0, 256 // values.dtype.primitive_bitwidth)[None, :]
    tl.store(pointers[:, None] + block, values[:, None], mask[:, None] & (block < 1))
