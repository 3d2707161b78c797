"""Follows each translated call through an export, and notes it in the file. See ../calls.py.

The converter and the optimizer replace values, but a value's name keeps its meaning. So a call is
kept by the names of its values until its nodes are final.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import ir, version_converter

from ascend_ops.library.operator import OPERATORS, Operator
from ascend_ops.library.signature import Call
from ascend_ops.onnx.calls import KEY, Input, NotedCall, Notes
from ascend_ops.onnx.export._target import export_arguments


def remember_call(graph: ir.Graph, name: str, args: Call, kwargs: Any, results: Any) -> None:
    if (operator := OPERATORS.get(name)) and operator.has_cpu_kernel:
        call = operator.signature.complete(args, kwargs)
        graph.meta.setdefault(KEY, []).append((operator, call, _as_list(results)))


@functools.cache
def note_calls() -> None:
    """Makes an export write the notes after its last step, which may be the conversion."""
    convert, optimize = version_converter.convert_version, torch.onnx.ONNXProgram.optimize

    @functools.wraps(convert)
    def converted(model: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(model, ir.Model) or KEY not in model.graph.meta:
            return convert(model, *args, **kwargs)
        calls = [call for each in model.graph.meta.pop(KEY) if (call := _by_names(*each))]
        convert(model, *args, **kwargs)
        if export_arguments().get("optimize"):
            model.meta[KEY] = calls
        else:
            _write_notes(model, calls)

    @functools.wraps(optimize)
    def optimized(self: torch.onnx.ONNXProgram) -> None:
        calls = self.model.meta.pop(KEY, None)
        optimize(self)
        if calls:
            _write_notes(self.model, calls)

    version_converter.convert_version = converted
    torch.onnx.ONNXProgram.optimize = optimized  # type: ignore[method-assign]


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def _by_names(operator: Operator, call: Call, results: list[ir.Value]) -> NotedCall | None:
    """Returns None if a setting is computed in the graph, as a dynamic size is."""
    inputs: list[Input] = []

    def index_of(value: Any) -> int:
        shape = [size if isinstance(size, int) else None for size in value.shape]
        if (described := Input(value.name, int(value.dtype), shape)) not in inputs:
            inputs.append(described)
        return inputs.index(described)

    arguments = list(call)
    for position, value in enumerate(call):
        if position not in operator.signature.tensor_positions:
            if any(isinstance(item, ir.Value) for item in _as_list(value)):
                return None
        elif isinstance(value, Sequence):
            arguments[position] = list(map(index_of, value))
        elif value is not None:
            arguments[position] = index_of(value)
    return NotedCall(operator.op.name(), arguments, inputs, [result.name for result in results])


def _write_notes(model: ir.Model, calls: Sequence[NotedCall]) -> None:
    constants: Any = model.graph.initializers
    nodes = list(map(ir.serde.serialize_node, model.graph))
    opset = model.opset_imports[""]
    notes = Notes(nodes, opset, constants, lambda name: constants[name].const_value.numpy())
    if text := notes.write(calls):
        model.metadata_props[KEY] = text
