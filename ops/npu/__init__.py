"""The kernels for Huawei's Ascend NPU. Importing this registers them, without torch_npu."""

from ascend_ops.library.launcher import build
from ascend_ops.npu import complex, nms, reshape, roi_align, roi_pool, var_mean  # noqa: F401
from ascend_ops.npu.chips import CHIPS, Chip, Description, describe, supports

__all__ = ["CHIPS", "Chip", "Description", "build", "describe", "supports"]
