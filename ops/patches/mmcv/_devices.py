"""The steps that differ between the CPU and the NPU.

The package works without its folder for the NPU, so that is imported only for such a tensor.
"""

import torch
from torch import Tensor


def onto(like: Tensor, tensor: Tensor) -> Tensor:
    """`tensor` on the device of `like`, without a wait for an NPU."""
    if like.device.type != "npu":
        return tensor.to(like.device)
    from ascend_ops.npu.transfers import upload

    return upload(tensor, like)


def sort_keys(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Integers in [0, bound] in rising order, and their rows. Equal keys keep their order."""
    if keys.device.type != "npu":
        return torch.sort(keys, stable=True)
    from ascend_ops.npu import key_runs

    return key_runs.sort_keys(keys, bound)
