"""Sharding rules for DTensor, in a file for each operator. Importing this package registers them.

DTensor itself refuses, by name, an operator that has none.
"""

from ascend_ops.dtensor.reshape import reshape
from ascend_ops.library.discovery import import_submodules

__all__ = ["reshape"]

import_submodules(__name__)
