"""Tensors that are computed once, such as anchors, and stay on the device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Constant(nn.Module):
    """A buffer that `.to()` moves but never casts, because `.half().float()` would round it."""

    value: Tensor

    def __init__(self, value: Any, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        value = torch.as_tensor(value, dtype=dtype, device="cpu").detach().clone()
        self.register_buffer("value", value, persistent=False)

    def forward(self, like: Tensor) -> Tensor:
        """Returns the value on the device of `like`.

        The two devices differ if only the wrapped model was moved.
        """
        if self.value.device == like.device:
            return self.value
        if like.device.type == "npu" and not torch.compiler.is_compiling():
            from ascend_ops.npu.transfers import upload

            return upload(self.value, like)
        return self.value.to(like.device)

    def cast(self, like: Tensor) -> Tensor:
        """Returns the value on the device and in the dtype of `like`."""
        return self(like).to(like.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Constant":
        self.value = self.value.to(fn(self.value).device)
        return self
