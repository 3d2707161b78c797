"""Writes this package's operators as standard ONNX nodes, with one file per operator.

``unsqueeze`` and ``reshape`` reach the exporter as ATen views, which it writes itself.
"""

from ascend_ops.library.discovery import import_submodules
from ascend_ops.onnx.export._table import translations

__all__ = ["translations"]

import_submodules(__name__)
