"""The steps that differ between the CPU and the NPU.

The package must work without `ascend_ops.npu`, so we import that only for an NPU tensor.
"""

import torch
from torch import Tensor


def onto(like: Tensor, tensor: Tensor) -> Tensor:
    """Returns `tensor` on the device of `like`, without waiting for an NPU."""
    if like.device.type != "npu":
        return tensor.to(like.device)
    from ascend_ops.npu.transfers import upload

    return upload(tensor, like)


def sort_keys(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Returns the sorted keys and their indices. Keys are in [0, bound]. The sort is stable."""
    if keys.device.type != "npu":
        return torch.sort(keys, stable=True)
    from ascend_ops.npu import key_runs

    return key_runs.sort_keys(keys, bound)
