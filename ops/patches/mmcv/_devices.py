"""Brings what the host has worked out to the device of a call."""

from torch import Tensor

from ascend_ops.npu.transfers import upload


def onto(like: Tensor, tensor: Tensor) -> Tensor:
    """`upload` pins memory, which a machine without an accelerator cannot."""
    return tensor.cpu() if like.is_cpu else upload(tensor, like)
