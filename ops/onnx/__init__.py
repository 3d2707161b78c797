"""ONNX in both directions. Needs the ``onnx`` extra."""

from ascend_ops.onnx.export import translations
from ascend_ops.onnx.loader import load
from ascend_ops.onnx.module import OnnxModule

__all__ = ["OnnxModule", "load", "translations"]
