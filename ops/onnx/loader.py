"""The importer's entry point, which reads a model, checks it and builds a module."""

import os
from collections.abc import Mapping

import onnx

from ascend_ops.onnx.graph import Graph
from ascend_ops.onnx.module import OnnxModule
from ascend_ops.onnx.nodes import CONVERTERS
from ascend_ops.onnx.plan import Plan
from ascend_ops.onnx.reader import ModelFile
from ascend_ops.onnx.signature import Converter
from ascend_ops.onnx.support import require_support


def load(
    model: str | os.PathLike[str] | onnx.ModelProto,
    converters: Mapping[str, Converter] | None = None,
) -> OnnxModule:
    """Loads an ONNX model as a module that can be trained, moved between devices and compiled.

    Args:
        model: a file path or a ``ModelProto``. A file's external data is read from its folder.
        converters: functions for more node types, keyed by ``"Type"`` or ``"domain::Type"``.
            Each takes the node's inputs as tensors, by position, and its attributes by name.

    Returns:
        A module that takes the graph's inputs in order, and returns a tensor, or a tuple of tensors
        if the graph has several outputs.

    Raises:
        ValueError: the file is damaged or invalid, or it uses something unsupported.
    """
    custom = dict(converters or {})
    for kind, converter in custom.items():
        if not isinstance(kind, str) or not callable(converter):
            raise TypeError(
                "onnx.load: converters must map node types to functions, "
                f"got {kind!r}: {converter!r}"
            )

    file = ModelFile(model)
    checker_error = file.check()
    if checker_error is None:
        file.inline_functions(keep=custom)
    graph = Graph(file, CONVERTERS | custom, valid=checker_error is None)
    host_constants = {
        name: value
        for name, proto in graph.constants.items()
        if (value := file.host_value(proto)) is not None
    }
    # Report unsupported nodes first, since the checker stops at the first node it does not know.
    require_support(file, graph, CONVERTERS | custom, host_constants)
    if checker_error is not None:
        raise ValueError(f"onnx.load: the model is not valid ONNX: {checker_error}")
    return Plan(file, graph, custom, host_constants).module()
