"""Arithmetic for uint16, uint32 and uint64, for which torch has few operators."""

import torch
from torch import Tensor

_WIDE = (torch.uint16, torch.uint32, torch.uint64)
_TOP_BIT = -(2**63)


def to_signed(x: Tensor) -> Tensor:
    """Converts uint16, uint32 and uint64 to int64.

    Sums and products then wrap to the same low bits. Other dtypes are unchanged.
    """
    return x.long() if x.dtype in _WIDE else x


def to_sortable(x: Tensor) -> Tensor:
    """Converts uint16, uint32 and uint64 to int64 values that sort in the same order."""
    return x.long() ^ _TOP_BIT if x.dtype == torch.uint64 else to_signed(x)


def from_sortable(x: Tensor, dtype: torch.dtype) -> Tensor:
    return (x ^ _TOP_BIT if dtype == torch.uint64 else x).to(dtype) if dtype in _WIDE else x


def from_signed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Undoes ``to_signed``."""
    return x.to(dtype) if dtype in _WIDE else x


def divide_uint64(a: Tensor, b: Tensor) -> Tensor:
    """Halves ``a`` to clear its top bit, divides, doubles, and adds the 1 that may be missing."""
    half = (a.long() >> 1) & ~_TOP_BIT
    quotient = torch.where(b.long() < 0, 0, half // b.long() * 2)
    remainder = a.long() - quotient * b.long()
    return (quotient + ((remainder ^ _TOP_BIT) >= to_sortable(b))).to(torch.uint64)
