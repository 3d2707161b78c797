"""The opset and the runtime that an export targets, and the check that it reaches that opset.

torch writes opset 18 when a lower one is requested, and does not tell translations about the
request. If ONNX then cannot convert the model down, onnxscript only logs the failure, and torch
saves opset 18.
"""

import functools
import inspect
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from onnxscript import ir, optimizer, version_converter


class Target(NamedTuple):
    opset: int
    cann: bool
    graph: ir.Graph  # the graph that receives the nodes


# Set while one of our translations runs.
TARGET: ContextVar[Target] = ContextVar("target")


def export_arguments() -> Mapping[str, Any]:
    """Returns the arguments of the running ``torch.onnx.export`` call, or {} if there is none."""
    code = inspect.unwrap(torch.onnx.export).__code__
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code is code)
    return next((frame.f_locals for frame in frames), {})


@functools.cache
def check_conversions() -> None:
    """Makes a failed conversion an error, but only in exports that were given our translations.

    A check in each translation would miss our views, which reach the exporter as ATen operators.
    """
    convert = version_converter.convert_version

    @functools.wraps(convert)
    def checked(model: Any, target_version: int, *args: Any, **kwargs: Any) -> None:
        table = export_arguments().get("custom_translation_table") or {}
        ours = any(getattr(each, "ascend_ops_translation", False) for each in table.values())
        if not ours or not isinstance(model, ir.Model):
            return convert(model, target_version, *args, **kwargs)
        # torch leaves unused Shape nodes, which would stop the conversion at opset 15.
        optimizer.remove_unused_nodes(model)
        convert(model, target_version, *args, **kwargs)
        if (written := model.opset_imports[""]) != target_version:
            raise torch.onnx.OnnxExporterError(
                f"onnx: ONNX cannot convert this model to opset_version {target_version}, and the "
                f"file would have opset {written}; ask for a later opset, such as {written}. "
                "onnxscript's warning names the node type that it could not convert"
            )

    version_converter.convert_version = checked
