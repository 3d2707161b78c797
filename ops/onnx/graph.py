"""Merges a model's nodes, If branches and expanded ONNX definitions into one namespace."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from ascend_ops.onnx.definitions import WIDEN, definition, is_defined, widening
from ascend_ops.onnx.reader import ModelFile, attribute_value, infer_types, qualified_type

_CONSTANT_NUMBERS = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    opset: int
    origin: str  # for messages: the node whose definition holds this one, if any
    # The "then" and "else" branches of an If. Each ends in Identity nodes that give its outputs.
    branches: tuple[tuple["Node", ...], ...] = ()

    @property
    def kind(self) -> str:
        return qualified_type(self.proto.domain, self.proto.op_type)


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for branch in node.branches:
            yield from walk(branch)


@dataclass(frozen=True)
class _Scope:
    names: Mapping[str, str]  # from the names in this part of the model to the graph's
    opsets: Mapping[str, int]
    types: Callable[[], Mapping[str, onnx.TypeProto]]  # inferred once, if a definition needs them
    origin: str = ""


class Graph:
    """A model's nodes. Types not in ``converted`` are expanded, if ONNX has a definition."""

    def __init__(self, file: ModelFile, converted: Collection[str], valid: bool) -> None:
        self._converted, self._valid = converted, valid
        self.initializers = dict(file.initializers)
        self.constants = dict(file.initializers)  # also holds the values of Constant nodes
        self.defined: set[str] = set()  # the constants that come from ONNX's definitions
        self._taken = {value.name for value in file.inputs} | set(file.initializers)
        self._taken |= {name for node in file.nodes for name in node.output}
        self._repeats = 0
        scope = _Scope({}, file.opsets, cache(lambda: infer_types(file.typed_structure())))
        self.nodes = tuple(self._read(file.nodes, scope))

    def _read(self, protos: Iterable[onnx.NodeProto], scope: _Scope) -> Iterator[Node]:
        for given in protos:
            proto = onnx.NodeProto()
            proto.CopyFrom(given)
            proto.input[:] = [scope.names.get(name, name) for name in given.input]
            proto.output[:] = [scope.names.get(name, name) for name in given.output]
            node = Node(proto, scope.opsets.get(proto.domain, 1), scope.origin)
            if _is_plain_constant(node):
                self.constants[proto.output[0]] = _as_proto(proto.attribute[0])
                if scope.origin:
                    self.defined.add(proto.output[0])
            elif node.kind == "If":
                graphs = {attribute.name: attribute.g for attribute in proto.attribute}
                branches = [graphs.get(f"{x}_branch", onnx.GraphProto()) for x in ("then", "else")]
                bodies = tuple(self._body(branch, proto.output, scope) for branch in branches)
                yield replace(node, branches=bodies)
            elif node.kind in self._converted or not is_defined(proto, node.opset):
                yield node
            elif self._valid:  # otherwise load() raises the checker's error
                yield from self._expand(node, definition(given, node.opset, scope.types()))

    def _expand(self, node: Node, body: onnx.ModelProto) -> Iterator[Node]:
        origin = node.origin or f" in the definition of {node.kind!r}"
        inputs, outputs = list(node.proto.input), list(node.proto.output)
        to_widen, to_narrow = widening(node.proto, node.opset)
        domain, op_type = WIDEN.split("::")
        for i in to_widen:
            inputs[i] = self._unused(f"{inputs[i]}_wide")
            widen = helper.make_node(op_type, [node.proto.input[i]], [inputs[i]], domain=domain)
            yield Node(widen, 1, origin)
        for i in to_narrow:
            outputs[i] = self._unused(f"{outputs[i]}_wide")
        inner = _Scope(
            dict(zip((value.name for value in body.graph.input), inputs, strict=True)),
            {entry.domain: entry.version for entry in body.opset_import},
            cache(partial(infer_types, body)),
            origin,
        )
        yield from self._body(body.graph, outputs, inner)
        for i, like in to_narrow.items():
            operands = [outputs[i], node.proto.input[like]]
            yield Node(helper.make_node("CastLike", operands, [node.proto.output[i]]), 15, origin)

    def _body(
        self, graph: onnx.GraphProto, outputs: Sequence[str], outer: _Scope
    ) -> tuple[Node, ...]:
        if self._valid and len(graph.output) != len(outputs):
            raise ValueError(
                f"onnx.load: a branch of If must give {len(outputs)} values, "
                f"got {len(graph.output)}"
            )
        own = [tensor.name for tensor in graph.initializer]
        own += [name for node in graph.node for name in node.output if name]
        names = {**outer.names, **{name: self._unused(name) for name in own}}
        for tensor in graph.initializer:
            self.initializers[names[tensor.name]] = self.constants[names[tensor.name]] = tensor
        identities = [
            helper.make_node("Identity", [names.get(value.name, value.name)], [name])
            for value, name in zip(graph.output, outputs, strict=False)
            if name
        ]
        inside = self._read(graph.node, replace(outer, names=names))
        return (*inside, *(Node(proto, 1, outer.origin) for proto in identities))

    def _unused(self, name: str) -> str:
        """Returns a unique name. Two branches, or two uses of a definition, may repeat a name."""
        unique = name
        while unique in self._taken:
            self._repeats += 1
            unique = f"{name}#{self._repeats}"
        self._taken.add(unique)
        return unique


def _is_plain_constant(node: Node) -> bool:
    return (
        node.kind == "Constant"
        and len(node.proto.output) == len(node.proto.attribute) == 1
        and node.proto.attribute[0].name in ("value", *_CONSTANT_NUMBERS)
    )


def _as_proto(attribute: AttributeProto) -> TensorProto:
    if attribute.name == "value":
        return attribute.t
    numbers = np.array(attribute_value(attribute), _CONSTANT_NUMBERS[attribute.name])
    return onnx.numpy_helper.from_array(numbers)
