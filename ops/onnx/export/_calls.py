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

# A node of these types is a copy if its result has the dtype and shape of its first input.
_MAY_COPY = {"Cast", "CastLike", "Concat", "Expand", "Identity", "Reshape"}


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
        write = functools.partial(_write_notes, calls, _equal_values(model.graph))
        convert(model, *args, **kwargs)
        if export_arguments().get("optimize"):
            model.meta[KEY] = write
        else:
            write(model)

    @functools.wraps(optimize)
    def optimized(self: torch.onnx.ONNXProgram) -> None:
        write = self.model.meta.pop(KEY, None)
        optimize(self)
        if write:
            write(self.model)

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


def _equal_values(graph: ir.Graph) -> dict[str, list[str]]:
    """Maps a name to the names of its copies. The optimizer may keep any one of them."""
    equal: dict[Any, list[Any]] = {}
    for node in graph:
        if node.op_type in _MAY_COPY and not node.domain and (source := node.inputs[0]):
            result = node.outputs[0]
            is_known = source.shape is not None and ir.SymbolicDim(None) not in source.shape
            if is_known and (source.dtype, source.shape) == (result.dtype, result.shape):
                equal[result.name] = equal.setdefault(source.name, [source.name])
                equal[result.name].append(result.name)
    return equal


def _write_notes(calls: Sequence[NotedCall], equal: dict[str, list[str]], model: ir.Model) -> None:
    constants: Any = model.graph.initializers
    nodes = list(map(ir.serde.serialize_node, model.graph))
    names = {value.name for value in model.graph.inputs}.union(*(node.output for node in nodes))

    def kept(name: Any) -> Any:
        return next((each for each in (name, *equal.get(name, ())) if each in names), name)

    calls = [
        call._replace(
            inputs=[each._replace(name=kept(each.name)) for each in call.inputs],
            outputs=list(map(kept, call.outputs)),
        )
        for call in calls
    ]
    opset = model.opset_imports[""]
    notes = Notes(nodes, opset, constants, lambda name: constants[name].const_value.numpy())
    if text := notes.write(calls):
        model.metadata_props[KEY] = text
