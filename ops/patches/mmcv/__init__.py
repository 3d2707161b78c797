"""The patch for MMCV, with one file for each family of its operators.

MMCV's compiled functions write into their caller's tensors and have separate backward functions. So
the patch replaces the Python functions that call them, and autograd sees our operators.
"""

from ascend_ops.library.discovery import import_submodules
from ascend_ops.patches.mmcv._patch import patch_mmcv, unpatch_mmcv

__all__ = ["patch_mmcv", "unpatch_mmcv"]

import_submodules(__name__)
