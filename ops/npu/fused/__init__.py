"""The fused routes. A file here plans an operator's launches; its Triton kernels are in `kernels`.

The kernel modules import Triton, so a route imports them only when it runs.
"""

from ascend_ops.library.discovery import import_submodules

import_submodules(__name__)
