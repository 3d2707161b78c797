"""Finds everything in a model that the importer cannot run, so that one error can list it all."""

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto

from ascend_ops.onnx.dtypes import TORCH_DTYPES
from ascend_ops.onnx.graph import Graph, walk
from ascend_ops.onnx.host import HostValue
from ascend_ops.onnx.reader import ModelFile, attribute_value
from ascend_ops.onnx.signature import Converter, HostInput, Signature, constraint_of, find_marker

_PLAIN_ATTRIBUTES = {
    AttributeProto.INT,
    AttributeProto.INTS,
    AttributeProto.FLOAT,
    AttributeProto.FLOATS,
    AttributeProto.STRING,
    AttributeProto.STRINGS,
    AttributeProto.TENSOR,
    AttributeProto.TYPE_PROTO,
}


def require_support(
    file: ModelFile,
    graph: Graph,
    converters: Mapping[str, Converter],
    constants: Mapping[str, HostValue],
) -> None:
    problems = Counter(_graph_problems(file, graph))
    for node in walk(graph.nodes):
        kind = node.kind
        if node.branches:
            continue
        if kind in converters:
            found = _node_problems(node.proto, Signature(converters[kind]), node.opset, constants)
            problems.update(f"{kind}{node.origin}: {problem}" for problem in found)
        elif kind == "Constant":
            names = [attribute.name for attribute in node.proto.attribute]
            problems[f"Constant: must hold one dense tensor of numbers, got {names}"] += 1
        else:
            problems[f"node type {kind!r}{node.origin} has no converter"] += 1
    if problems:
        lines = [
            text + (f" ({count} nodes)" if count > 1 else "") for text, count in problems.items()
        ]
        raise ValueError("\n  ".join(["onnx.load: the model uses what is not supported:", *lines]))


def _graph_problems(file: ModelFile, graph: Graph) -> Iterator[str]:
    opset, newest = file.opsets.get("", 1), onnx.defs.onnx_opset_version()
    if opset > newest:
        yield f"opset {opset}: the installed onnx package knows opsets up to {newest}"
    for name in file.sparse_initializers:
        yield f"initializer {name!r} is sparse"
    for name, tensor in graph.constants.items():
        yield from _dtype_problems(f"tensor {name!r}", tensor.data_type)
    for value in file.inputs:
        if value.type.HasField("tensor_type"):
            yield from _dtype_problems(f"input {value.name!r}", value.type.tensor_type.elem_type)
        elif value.type.WhichOneof("value") not in ("sequence_type", "optional_type"):
            yield f"input {value.name!r} is not a dense tensor, a sequence or an optional"


def _dtype_problems(owner: str, dtype: int) -> Iterator[str]:
    if dtype not in TORCH_DTYPES:
        name = TensorProto.DataType.Name(dtype) if dtype in TensorProto.DataType.values() else dtype
        yield f"{owner} has dtype {name}, which torch lacks"


def _node_problems(
    node: onnx.NodeProto,
    signature: Signature,
    opset: int,
    constants: Mapping[str, HostValue],
) -> Iterator[str]:
    schema = _schema(node, opset)
    for attribute in node.attribute:
        name = attribute.name
        parameter = signature.attribute(name)
        if parameter is None or attribute.type not in _PLAIN_ATTRIBUTES:
            yield f"attribute {name!r} is not supported"
        elif schema and name not in schema.attributes:
            yield f"attribute {name!r} is not in opset {opset}"
        elif schema and _kind(needed := schema.attributes[name].type) != _kind(attribute.type):
            yield f"attribute {name!r} must have type {_kind(needed)}, got {_kind(attribute.type)}"
        elif attribute.type == AttributeProto.TENSOR:
            yield from _dtype_problems(f"attribute {name!r}", attribute.t.data_type)
        else:
            yield from _value_problems(parameter, attribute_value(attribute))
    for position, name in enumerate(node.input):
        parameter = signature.input(position)
        if parameter is None:
            yield f"input {position} is not supported"
        elif name in constants and constraint_of(parameter):
            setting = find_marker(parameter, HostInput)
            if setting:
                yield from _value_problems(parameter, setting.read(constants[name]))
    context = {"opset": opset, "output_count": output_count(node)}
    for name in signature.context():
        yield from _value_problems(signature.attribute(name), context.get(name))


def output_count(node: onnx.NodeProto) -> int:
    """Returns the number of the node's outputs, not counting trailing unnamed ones."""
    return max((index + 1 for index, name in enumerate(node.output) if name), default=0)


def _kind(code: Any) -> str:
    return AttributeProto.AttributeType.Name(int(code))


def _schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    """Returns ONNX's schema, or None for a custom node, whose converter decides what it accepts."""
    key = node.op_type, min(opset, 2**31 - 1), node.domain
    return onnx.defs.get_schema(*key) if onnx.defs.has(*key) else None


def _value_problems(parameter: inspect.Parameter | None, value: Any) -> Iterator[str]:
    constraint = parameter and constraint_of(parameter)
    if parameter and constraint and not constraint.accepts(value):
        shown = list(value) if isinstance(value, tuple) else value
        yield f"{parameter.name} must be {constraint.description}, got {shown!r}"
