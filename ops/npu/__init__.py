"""The routes for Huawei's Ascend NPU. Importing this package registers them, without torch_npu."""

from ascend_ops.library.chips import CHIPS, Chip
from ascend_ops.library.discovery import import_submodules
from ascend_ops.library.launcher import build
from ascend_ops.library.routes import use_route
from ascend_ops.npu.description import Description, describe, supports
from ascend_ops.npu.fused.launch import core_count, fused_route, launch
from ascend_ops.tuning.kinds import work_of

__all__ = [
    "CHIPS",
    "Chip",
    "Description",
    "build",
    "core_count",
    "describe",
    "fused_route",
    "launch",
    "supports",
    "use_route",
    "work_of",
]

import_submodules(__name__)
