"""The dtype in which values are added and compared."""

import torch
from torch import Tensor

_WIDE = torch.float32, torch.float64


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def widened(tensor: Tensor) -> Tensor:
    """Returns a float64 tensor unchanged, and any other tensor as float32."""
    return tensor if tensor.dtype in _WIDE else tensor.float()


def rounded_once(value: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds a float64 `value` to `dtype` once.

    torch converts to 16 bits through float32, which rounds twice.
    """
    if dtype.itemsize > 2:
        return value.to(dtype)
    # Of the two neighbouring float32 values, the odd one cannot be mistaken for a tie.
    near = value.float()
    toward_zero = near.view(torch.int32) - (near.abs() > value.abs()).int()
    return (toward_zero | (near != value).int()).view(torch.float32).to(dtype)
