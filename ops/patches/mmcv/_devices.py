"""Brings what the host has worked out to the device of a call."""

from torch import Tensor


def onto(like: Tensor, tensor: Tensor) -> Tensor:
    """`tensor` on the device of `like`, without a wait for an NPU."""
    if like.device.type != "npu":
        return tensor.to(like.device)
    from ascend_ops.npu.transfers import upload  # the package works without that folder

    return upload(tensor, like)
