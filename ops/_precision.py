"""The dtype in which values are added and compared."""

import torch
from torch import Tensor


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def widened(tensor: Tensor) -> Tensor:
    """float64 as it is, and anything else as float32."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()
