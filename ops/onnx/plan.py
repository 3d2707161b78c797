"""Lays a checked graph out as steps: which values stay on the host, and which tensors train."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import onnx
import torch
from torch import Tensor

from ascend_ops.onnx.dtypes import TORCH_DTYPES
from ascend_ops.onnx.host import Host, is_index_dtype
from ascend_ops.onnx.literals import freeze
from ascend_ops.onnx.module import Argument, OnnxModule, Operand, Step
from ascend_ops.onnx.nodes import CONVERTERS, SIZE_CONVERTERS, SIZE_READERS, sequences
from ascend_ops.onnx.reader import ModelFile, attribute_value, qualified_type
from ascend_ops.onnx.signature import Converter, NoGradient, Setting, Signature, find_marker
from ascend_ops.onnx.support import output_count


class _Node:
    """A node together with its converter."""

    def __init__(self, proto: onnx.NodeProto, custom: Mapping[str, Converter]) -> None:
        self.proto = proto
        self.kind = qualified_type(proto.domain, proto.op_type)
        self.built_in = self.kind not in custom
        self.convert = CONVERTERS[self.kind] if self.built_in else custom[self.kind]
        self.convert_sizes = SIZE_CONVERTERS.get(self.kind) if self.built_in else None
        self.reads_sizes = self.built_in and self.kind in SIZE_READERS
        self.signature = Signature(self.convert)
        self.inputs = {name for name in proto.input if name}
        self.outputs = {name for name in proto.output if name}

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
        self, file: ModelFile, custom: Mapping[str, Converter], small: Mapping[str, Host]
    ) -> None:
        self._file, self._small, self._opsets = file, small, file.opsets
        self._nodes = [_Node(proto, custom) for proto in file.nodes]

        self._known = set(small)  # follows from shapes and constants, without any tensor's data
        self._sized: set[str] = set()  # known, and depends on a shape
        for node in self._nodes:
            computable = node.built_in and node.kind not in sequences.CONVERTERS
            if node.reads_sizes or (computable and node.inputs <= self._known):
                self._known |= node.outputs
                if node.reads_sizes or node.inputs & self._sized:
                    self._sized |= node.outputs

        self._steering: set[str] = set()  # known, and ends up in some node's setting
        self._trained = set(file.outputs)  # a gradient can reach it
        for node in reversed(self._nodes):
            self._steering |= node.inputs_marked(Setting) & self._known
            if node.outputs & self._steering and not node.reads_sizes:
                self._steering |= node.inputs
            if node.outputs & self._trained:
                self._trained |= node.differentiable_inputs()

    def module(self) -> OnnxModule:
        on_device = set(self._file.outputs)
        for node in self._nodes:
            on_device |= {n for i, n in enumerate(node.proto.input) if not self._inlines(node, i)}
        stored = {
            name: self._stored(name, proto)
            for name, proto in self._file.constants.items()
            if name in on_device
        }

        names = [value.name for value in self._file.inputs] + list(stored)
        names += [name for node in self._nodes for name in node.proto.output if name]
        slots = {name: slot for slot, name in enumerate(names)}
        results = tuple(self._operand(name, slots) for name in self._file.outputs)

        # Backwards, so that the first sight of a slot is its last use.
        steps, seen = [], {result.source for result in results}
        for node in reversed(self._nodes):
            step = self._step(node, slots)
            touched = [*(operand.source for operand in step.operands), *step.outputs]
            last_uses = {slot for slot in touched if isinstance(slot, int)} - seen
            seen |= last_uses
            steps.append(replace(step, last_uses=tuple(last_uses)))

        arguments = tuple(map(_argument, self._file.inputs))
        return OnnxModule(arguments, stored, tuple(reversed(steps)), results, len(slots))

    def _stored(self, name: str, proto: onnx.TensorProto) -> Tensor:
        tensor = self._file.tensor(proto)
        # Exporters also store the 0.5 of a formula as an initializer, so scalars do not train.
        is_weight = name in self._file.initializers and tensor.is_floating_point() and tensor.dim()
        return torch.nn.Parameter(tensor) if is_weight and name in self._trained else tensor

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

    def _step(self, node: _Node, slots: Mapping[str, int]) -> Step:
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

        count = output_count(node.proto)
        attributes = {a.name: self._attribute(a, node) for a in node.proto.attribute}
        keywords = {k: freeze(v) for k, v in (node.signature.float_defaults() | attributes).items()}
        context = {"opset": self._opsets[node.proto.domain], "output_count": count}
        wanted = [name for name in node.signature.context() if name not in keywords]
        return Step(
            label=f"the {node.kind!r} node {node.proto.name!r} that gives {node.proto.output[:]}",
            convert=node.convert,
            convert_sizes=node.convert_sizes if self._is_symbolic(node) else None,
            operands=tuple(operands),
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
