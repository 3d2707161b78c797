"""Lays a checked graph out as steps: which values stay on the host, and which tensors train."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import onnx
import torch
from torch import Tensor

from ascend_ops.onnx.dtypes import TORCH_DTYPES
from ascend_ops.onnx.graph import Graph, Node
from ascend_ops.onnx.host import Host, Value, as_given, is_index_dtype
from ascend_ops.onnx.literals import freeze
from ascend_ops.onnx.module import Argument, Choice, OnnxModule, Operand, Step
from ascend_ops.onnx.nodes import CONVERTERS, SIZE_CONVERTERS, SIZE_READERS, sequences
from ascend_ops.onnx.reader import ModelFile, attribute_value
from ascend_ops.onnx.signature import Converter, NoGradient, Setting, Signature, find_marker
from ascend_ops.onnx.support import output_count


def _if(condition: Annotated[Value, Setting(as_given)]) -> None:
    """The signature of an If. Its branches give its outputs."""


class _Node:
    """A node together with its converter."""

    def __init__(self, node: Node, custom: Mapping[str, Converter]) -> None:
        self.proto, self.kind, self.opset = node.proto, node.kind, node.opset
        self.label = (
            f"the {node.kind!r} node {node.proto.name!r}{node.origin} "
            f"that gives {node.proto.output[:]}"
        )
        self.branches = [[_Node(inner, custom) for inner in branch] for branch in node.branches]
        self.built_in = self.kind not in custom
        self.convert = _if if node.branches else custom.get(self.kind) or CONVERTERS[self.kind]
        self.gives_tensors = self.built_in and self.kind not in sequences.CONVERTERS
        self.convert_sizes = SIZE_CONVERTERS.get(self.kind) if self.built_in else None
        self.reads_sizes = self.built_in and self.kind in SIZE_READERS
        self.signature = Signature(self.convert)
        self.inputs = {name for name in self.proto.input if name}
        self.outputs = set() if node.branches else {name for name in self.proto.output if name}

    def with_branches(self) -> list["_Node"]:
        return [self, *(n for b in self.branches for inner in b for n in inner.with_branches())]

    def marker(self, position: int, kind: type[Any]) -> Any:
        parameter = self.signature.input(position)
        return parameter and find_marker(parameter, kind)

    def inputs_marked(self, kind: type[Any]) -> set[str]:
        return {name for i, name in enumerate(self.proto.input) if self.marker(i, kind)}

    def differentiable_inputs(self) -> set[str]:
        return {
            name
            for i, name in enumerate(self.proto.input)
            if name and not self.marker(i, Setting) and not self.marker(i, NoGradient)
        }


class Plan:
    def __init__(
        self,
        file: ModelFile,
        graph: Graph,
        custom: Mapping[str, Converter],
        small: Mapping[str, Host],
    ) -> None:
        self._file, self._graph, self._small = file, graph, small
        self._outermost = [_Node(node, custom) for node in graph.nodes]
        self._nodes = [node for outer in self._outermost for node in outer.with_branches()]

        # An If's output is in each of these sets if either branch puts it there.
        self._known = set(small)  # follows from shapes and constants, without any tensor's data
        self._sized: set[str] = set()  # known, and depends on a shape
        self._borrowed = set(graph.constants)  # may be a view of a stored tensor
        for node in self._nodes:
            if not node.gives_tensors or self._borrowed.intersection(node.proto.input[:1]):
                self._borrowed |= node.outputs
            if node.reads_sizes or (node.gives_tensors and node.inputs <= self._known):
                self._known |= node.outputs
                if node.reads_sizes or node.inputs & self._sized:
                    self._sized |= node.outputs

        self._steering: set[str] = set()  # known, and ends up in some node's setting
        self._trained = set(file.outputs)  # a gradient can reach it
        for node in reversed(self._nodes):
            self._steering |= node.inputs_marked(Setting) & self._known
            if node.outputs & self._steering and not node.reads_sizes:
                self._steering |= node.inputs & self._known
            if node.outputs & self._trained:
                self._trained |= node.differentiable_inputs()

    def module(self) -> OnnxModule:
        on_device = set(self._file.outputs)
        for node in self._nodes:
            on_device |= {n for i, n in enumerate(node.proto.input) if not self._inlines(node, i)}
        stored = {
            name: self._stored(name, proto)
            for name, proto in self._graph.constants.items()
            if name in on_device
        }

        names = [value.name for value in self._file.inputs] + list(stored)
        names += [name for node in self._nodes for name in node.proto.output if name]
        slots = {name: slot for slot, name in enumerate(dict.fromkeys(names))}
        results = tuple(
            replace(self._operand(name, slots), borrowed=name in self._borrowed)
            for name in self._file.outputs
        )
        steps = self._steps(self._outermost, slots, {result.source for result in results})
        arguments = tuple(map(_argument, self._file.inputs))
        return OnnxModule(arguments, stored, steps, results, len(slots))

    def _steps(
        self, nodes: Sequence[_Node], slots: Mapping[str, int], seen: set[Any]
    ) -> tuple[Step | Choice, ...]:
        """Backwards, so that the first sight of a slot is its last use. Adds to ``seen``."""
        steps: list[Step | Choice] = []
        for node in reversed(nodes):
            step: Step | Choice
            if node.branches:
                outputs = tuple(slots[name] for name in node.proto.output if name)
                inside = [seen | set(outputs) for _ in node.branches]
                then, otherwise = [
                    self._steps(branch, slots, used)
                    for branch, used in zip(node.branches, inside, strict=True)
                ]
                (condition,) = self._operands(node, slots)
                step = Choice(node.label, condition, then, otherwise, outputs, ())
                touched = {condition.source}.union(*inside)
            else:
                step = self._step(node, slots)
                touched = {*(operand.source for operand in step.operands), *step.outputs}
            last_uses = {slot for slot in touched - seen if isinstance(slot, int)}
            seen |= last_uses
            steps.append(replace(step, last_uses=tuple(last_uses)))
        return tuple(reversed(steps))

    def _stored(self, name: str, proto: onnx.TensorProto) -> Tensor:
        tensor = self._file.tensor(proto)
        # Exporters also store the 0.5 of a formula as an initializer, so scalars do not train.
        is_weight = name in self._graph.initializers and name in self._trained
        trains = is_weight and tensor.is_floating_point() and tensor.dim()
        return torch.nn.Parameter(tensor) if trains else tensor

    def _on_host(self, node: _Node) -> bool:
        return bool(node.outputs & self._steering) and not node.reads_sizes

    def _is_symbolic(self, node: _Node) -> bool:
        wanted = self._on_host(node) or bool(node.outputs & self._sized)
        return wanted and node.convert_sizes is not None

    def _inlines(self, node: _Node, position: int) -> bool:
        """Whether the node takes this input as a Python constant instead of a stored tensor."""
        constant = self._small.get(node.proto.input[position])
        return constant is not None and (
            self._on_host(node)
            or node.marker(position, Setting) is not None
            or (self._is_symbolic(node) and is_index_dtype(constant.dtype))
        )

    def _operand(self, name: str, slots: Mapping[str, int]) -> Operand:
        computed_on_host = name in self._known and name not in self._small
        return Operand(slots[name] if name else None, None, computed_on_host)

    def _operands(self, node: _Node, slots: Mapping[str, int]) -> tuple[Operand, ...]:
        operands = []
        for position, name in enumerate(node.proto.input):
            if self._inlines(node, position):
                operand = Operand(freeze(self._small[name]), None, from_host=True)
            else:
                operand = self._operand(name, slots)
            if node.reads_sizes:  # a host value has a shape too
                operand = replace(operand, from_host=False)
            setting = node.marker(position, Setting)
            operands.append(replace(operand, read=setting.read) if setting else operand)
        return tuple(operands)

    def _step(self, node: _Node, slots: Mapping[str, int]) -> Step:
        count = output_count(node.proto)
        attributes = {a.name: self._attribute(a, node) for a in node.proto.attribute}
        keywords = {k: freeze(v) for k, v in (node.signature.float_defaults() | attributes).items()}
        context = {"opset": node.opset, "output_count": count}
        wanted = [name for name in node.signature.context() if name not in keywords]
        return Step(
            label=node.label,
            convert=node.convert,
            convert_sizes=node.convert_sizes if self._is_symbolic(node) else None,
            operands=self._operands(node, slots),
            keywords=keywords | {name: context[name] for name in wanted if name in context},
            takes_device="device" in wanted,
            on_host=self._on_host(node),
            outputs=tuple(slots.get(name) for name in node.proto.output[:count]),
            last_uses=(),
        )

    def _attribute(self, attribute: onnx.AttributeProto, node: _Node) -> Any:
        if attribute.type != onnx.AttributeProto.TENSOR:
            return attribute_value(attribute)
        tensor = self._file.tensor(attribute.t)
        return Host.of(tensor) if node.built_in else tensor


def _argument(value: onnx.ValueInfoProto) -> Argument:
    if not value.type.HasField("tensor_type"):
        return Argument(value.name, None, None)
    declared = value.type.tensor_type
    # Old exporters write 0 or -1 for a free size.
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in declared.shape.dim)
    dtype = TORCH_DTYPES[declared.elem_type]
    return Argument(value.name, dtype, shape if declared.HasField("shape") else None)
