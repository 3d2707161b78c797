"""Loads ONNX models and exports to ONNX. Needs the ``onnx`` extra."""

import importlib
from typing import TYPE_CHECKING, Any

# These modules define operators that a saved program may use.
from ascend_ops.onnx import recurrence as recurrence
from ascend_ops.onnx import suppression as suppression

if TYPE_CHECKING:
    from ascend_ops.onnx.export import translations
    from ascend_ops.onnx.loader import load
    from ascend_ops.onnx.module import OnnxModule

__all__ = ["OnnxModule", "load", "translations"]

_HOMES = {"OnnxModule": "module", "load": "loader", "translations": "export"}


def __getattr__(name: str) -> Any:
    # Loading and exporting each import their own code and libraries, on first use.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
