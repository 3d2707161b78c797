"""Converters for torchair, Ascend's graph mode, in a file for each operator.

Importing this package registers them. An operator without a converter is refused, with its reason.

``unsqueeze`` and ``reshape`` need none: they reach torchair as ATen views, which it turns into
Unsqueeze and Reshape nodes.
"""

from ascend_ops.library.discovery import import_submodules

import_submodules(__name__)
