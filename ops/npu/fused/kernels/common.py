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
