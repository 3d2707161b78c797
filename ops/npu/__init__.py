"""The routes for Huawei's Ascend NPU. Importing this registers them, without torch_npu."""

from ascend_ops.library.chips import CHIPS, Chip
from ascend_ops.library.discovery import import_submodules
from ascend_ops.library.launcher import build
from ascend_ops.library.routes import use_route
from ascend_ops.npu.description import Description, describe, supports

__all__ = ["CHIPS", "Chip", "Description", "build", "describe", "supports", "use_route"]

import_submodules(__name__)
