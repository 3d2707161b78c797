"""The patch of torchvision: one file per operator, with the kernels that replace torchvision's.

The kernels are replaced in torch's dispatcher, below autograd. So it does not matter how a model
imported the functions, and graphs that are compiled or cached stay valid with or without the patch.
"""

from ascend_ops.library.discovery import import_submodules
from ascend_ops.patches.torchvision._patch import patch_torchvision, unpatch_torchvision

__all__ = ["patch_torchvision", "unpatch_torchvision"]

import_submodules(__name__)
