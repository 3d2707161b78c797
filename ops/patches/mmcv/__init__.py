"""The patch of MMCV: a file for each family of its operators.

MMCV's compiled functions fill their caller's tensors and have separate backwards. So the Python
functions above them are replaced, and autograd sees our operators.
"""

from ascend_ops.library.discovery import import_submodules
from ascend_ops.patches.mmcv._patch import patch_mmcv, unpatch_mmcv

__all__ = ["patch_mmcv", "unpatch_mmcv"]

import_submodules(__name__)
