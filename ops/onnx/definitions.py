"""The node types that ONNX itself defines in terms of others."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx
import onnx.inliner
from onnx import TensorProto, helper

Schema = Any  # onnx's stubs for OpSchema leave out its functions

_FLOAT = helper.make_tensor_type_proto(TensorProto.FLOAT, None)

# A node type of our own, which makes a 16-bit float into float32. It checks the dtype at run
# time, because autocast and .half() change it.
WIDEN = "ascend_ops::Widen"

# These node types only move values, or round once, so they lose nothing in 16 bits.
_NEVER_WIDENED = {"CenterCropPad", "DepthToSpace", "GroupedMatMul", "PRelu", "SpaceToDepth"}


def _defining_schema(node: onnx.NodeProto, opset: int) -> Schema | None:
    """Returns the first schema from `opset` on that defines the node by other nodes, or None.

    ONNX often added a definition in a later opset. It also holds for earlier opsets, back to 7.
    """
    if node.domain or opset < 7 or not onnx.defs.has(node.op_type, min(opset, 2**31 - 1)):
        return None
    later = range(opset, onnx.defs.onnx_opset_version() + 1)
    schemas: Iterator[Schema] = (onnx.defs.get_schema(node.op_type, version) for version in later)
    return next((s for s in schemas if s.has_function or s.has_context_dependent_function), None)


def is_defined(node: onnx.NodeProto, opset: int) -> bool:
    return _defining_schema(node, opset) is not None


def widening(node: onnx.NodeProto, opset: int) -> tuple[list[int], dict[int, int]]:
    """Chooses the inputs and outputs for which a definition computes in float32.

    In 16 bits, every step of a definition would round, and its squares and sums could overflow.

    Returns:
        The positions of the inputs to widen; and for each output to narrow again, the position
        of the input whose dtype it has.
    """
    schema = _defining_schema(node, opset)
    assert schema is not None
    types = {
        position: formal.type_str
        for position, (name, formal) in enumerate(zip(node.input, schema.inputs, strict=False))
        if name and "tensor(float16)" in formal.types and node.op_type not in _NEVER_WIDENED
    }
    first = {type_str: position for position, type_str in reversed(types.items())}
    outputs = enumerate(zip(node.output, schema.outputs, strict=False))
    return list(types), {
        position: first[formal.type_str]
        for position, (name, formal) in outputs
        if name and formal.type_str in first
    }


def _widened(declared: onnx.TypeProto) -> onnx.TypeProto:
    result = onnx.TypeProto()
    result.CopyFrom(declared)
    if declared.tensor_type.elem_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        result.tensor_type.elem_type = TensorProto.FLOAT
    return result


def definition(
    node: onnx.NodeProto, opset: int, known: Mapping[str, onnx.TypeProto]
) -> onnx.ModelProto:
    """Returns a model that computes ``node`` from its widened inputs, given in the same order."""
    schema = _defining_schema(node, opset)
    assert schema is not None
    inputs = [name and f"in{i}" for i, name in enumerate(node.input)]
    outputs = [name and f"out{i}" for i, name in enumerate(node.output)]
    call, before = helper.make_node(node.op_type, inputs, outputs), []
    defaults = {name: a.default_value for name, a in schema.attributes.items()}
    for name, attribute in (defaults | {a.name: a for a in node.attribute}).items():
        if name not in schema.attributes:  # a reduction's axes, which became its last input
            before.append(helper.make_node("Constant", [], [name], value_ints=attribute.ints))
            call.input.append(name)
        elif attribute.type:
            call.attribute.append(attribute)

    def version(available: list[int]) -> int:
        return max((v for v in available if v <= opset), default=min(available))

    types = [known.get(name, _FLOAT) if name else onnx.TypeProto() for name in node.input]
    for position in widening(node, opset)[0]:
        types[position] = _widened(types[position])
    if schema.has_function:
        body = schema.get_function_with_opset_version(version(schema.function_opset_versions))
    else:
        body = schema.get_context_dependent_function_with_opset_version(
            version(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise ValueError(
            f"onnx.load: ONNX cannot expand the {node.op_type!r} node {node.name!r}: "
            "its attributes are invalid, or the file must declare its inputs' types and ranks"
        )

    call.domain = function.domain = "definition"
    graph = helper.make_graph(
        [*before, call],
        node.op_type,
        list(map(helper.make_value_info, inputs, types)),
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=function.opset_import, functions=[function])
    return onnx.inliner.inline_local_functions(model)
