"""Keeps intermediate values inside their dtype's range, and precise."""

import math

import torch
from torch import Tensor


def widen(x: Tensor) -> Tensor:
    """Returns a 16-bit float tensor as float32. Other dtypes are unchanged."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def as_real(x: Tensor) -> Tensor:
    """Converts ``x`` to float32 if that holds every value of its dtype, otherwise to float64."""
    if x.is_floating_point():
        return widen(x)
    return x.float() if x.element_size() <= 2 else x.double()


def power_of_two_below(magnitude: Tensor) -> Tensor:
    """Returns a power of two. Dividing by it is exact, and makes this magnitude safe to square."""
    limit = int(0.75 * math.log2(torch.finfo(magnitude.dtype).max))
    return magnitude.detach().log2().floor().clamp(-limit, limit).exp2()


def safe_sqrt(x: Tensor) -> Tensor:
    """Returns the square root. Its gradient at 0 is 0, as in torch's norms, instead of infinite."""
    is_zero = x == 0
    return x.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
