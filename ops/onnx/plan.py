"""Turns a checked graph into steps.

Decides which values stay on the host, and which are weights.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import onnx
import torch
from torch import Tensor

from ascend_ops.library.operator import OPERATORS
from ascend_ops.onnx import records
from ascend_ops.onnx.calls import NotedCall
from ascend_ops.onnx.dtypes import TORCH_DTYPES
from ascend_ops.onnx.graph import Graph, Node
from ascend_ops.onnx.host import HostValue, Value, as_given, is_index_dtype
from ascend_ops.onnx.module import OnnxModule
from ascend_ops.onnx.nodes import CONVERTERS, SIZE_CONVERTERS, SIZE_READERS, sequences
from ascend_ops.onnx.reader import ModelFile, attribute_value
from ascend_ops.onnx.signature import Converter, HostInput, NoGradient, Signature, find_marker
from ascend_ops.onnx.support import output_count


def _if(condition: Annotated[Value, HostInput(as_given)]) -> None:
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
        self.converts_sizes = self.built_in and self.kind in SIZE_CONVERTERS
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
            if name and not self.marker(i, HostInput) and not self.marker(i, NoGradient)
        }


class _Call:
    """A noted call, with the nodes that compute it in the graph's order."""

    def __init__(self, noted: NotedCall, nodes: Sequence[_Node]) -> None:
        self.noted = noted
        self.inputs = {each.name for each in noted.inputs}
        self.outputs = {name for name in noted.outputs if name}
        self.nodes: list[_Node] = []
        wanted = set(self.outputs)
        for node in reversed(nodes):
            if wanted.intersection(node.proto.output):
                self.nodes.insert(0, node)
                wanted |= node.inputs - self.inputs
        makers = (i for i, node in enumerate(nodes) if node.outputs & self.outputs)
        self.position = next(makers, 0)


class Plan:
    def __init__(
        self,
        file: ModelFile,
        graph: Graph,
        custom: Mapping[str, Converter],
        host_constants: Mapping[str, HostValue],
    ) -> None:
        self._file, self._graph, self._host_constants = file, graph, host_constants
        self._outermost = [_Node(node, custom) for node in graph.nodes]
        self._nodes = [node for outer in self._outermost for node in outer.with_branches()]

        # An If's output is in each of these sets if either branch puts it there.
        self._host_computable = set(host_constants)  # from shapes and constants, without data
        self._shape_dependent: set[str] = set()  # the host-computable values that depend on a shape
        self._may_alias_weight = set(graph.constants)
        for node in self._nodes:
            if not node.gives_tensors or self._may_alias_weight.intersection(node.proto.input[:1]):
                self._may_alias_weight |= node.outputs
            if node.reads_sizes or (node.gives_tensors and node.inputs <= self._host_computable):
                self._host_computable |= node.outputs
                if node.reads_sizes or node.inputs & self._shape_dependent:
                    self._shape_dependent |= node.outputs

        calls = (_Call(noted, self._outermost) for noted in file.noted_calls())
        self._calls = list(filter(self._can_run, calls))
        in_formulas = {node for call in self._calls for node in call.nodes}

        self._feeds_setting: set[str] = set()  # host-computable, and ends up in a setting
        self._gets_gradient = set(file.outputs)
        for node in reversed(self._nodes):
            self._feeds_setting |= node.inputs_marked(HostInput) & self._host_computable
            if node.outputs & self._feeds_setting and not node.reads_sizes:
                self._feeds_setting |= node.inputs & self._host_computable
            if node.outputs & self._gets_gradient:
                # The constants of an operator's formula are not weights.
                fixed = graph.constants if node in in_formulas else ()
                self._gets_gradient |= {n for n in node.differentiable_inputs() if n not in fixed}

    def _can_run(self, call: _Call) -> bool:
        """Returns whether the operator can stand for the call's nodes, at the call's position."""
        operator = OPERATORS.get(call.noted.operator)
        later = {name for node in self._outermost[call.position :] for name in node.proto.output}
        return (
            operator is not None
            and bool(call.nodes)
            and operator.signature.checked(tuple(call.noted.arguments), {}) is not None
            and all(node.gives_tensors and not node.branches for node in call.nodes)
            and not call.inputs & later
            and not (call.inputs | call.outputs) & self._host_computable
        )

    def _with_calls(self) -> list[_Node | _Call]:
        """Returns the outermost nodes, with each call in place of the nodes that only it needs."""
        in_calls = {node for call in self._calls for node in call.nodes}
        given = {name for call in self._calls for name in call.outputs}
        wanted = set(self._file.outputs).union(*(call.inputs for call in self._calls))
        kept: list[_Node | _Call] = []
        for position, node in reversed(list(enumerate(self._outermost))):
            if node not in in_calls or (node.outputs & wanted) - given:
                kept.append(node)
                wanted.update(*(inner.inputs for inner in node.with_branches()))
            kept += [call for call in self._calls if call.position == position]
        return kept[::-1]

    def module(self) -> OnnxModule:
        on_device = set(self._file.outputs)
        for node in self._nodes:
            on_device |= {n for i, n in enumerate(node.proto.input) if not self._inlines(node, i)}
        stored = {
            name: self._stored(name, proto)
            for name, proto in self._graph.constants.items()
            if name in on_device
        }
        from_definitions = {n: stored.pop(n) for n in list(stored) if n in self._graph.defined}

        names = [*(value.name for value in self._file.inputs), *stored, *from_definitions]
        names += [name for node in self._nodes for name in node.proto.output if name]
        slots = {name: slot for slot, name in enumerate(dict.fromkeys(names))}
        outputs = [
            records.GraphOutput(
                operand=self._operand(name, slots), may_alias_weight=name in self._may_alias_weight
            )
            for name in self._file.outputs
        ]
        program = records.Program(
            version=records.VERSION,
            inputs=list(map(_graph_input, self._file.inputs)),
            steps=self._steps(self._with_calls(), slots, {slots[n] for n in self._file.outputs}),
            outputs=outputs,
            slot_count=len(slots),
        )
        return OnnxModule(program, stored, from_definitions)

    def _steps(
        self, nodes: Sequence[_Node | _Call], slots: Mapping[str, int], seen: set[int]
    ) -> list[records.Step]:
        """Returns the steps for ``nodes``, and adds the slots that they use to ``seen``.

        Nodes are visited backwards, so the first visit to a slot is its last use.
        """
        steps = []
        for node in reversed(nodes):
            if isinstance(node, _Call):
                steps.append(self._call_step(node, slots, seen))
                continue
            operands = self._operands(node, slots)
            outputs = [slots.get(name) for name in node.proto.output[: output_count(node.proto)]]
            sources = [*(operand["source"] for operand in operands), *outputs]
            touched = {slot for slot in sources if isinstance(slot, int)}
            action: records.Node | records.If
            if node.branches:
                results = {slot for slot in outputs if slot is not None}
                inside = [seen | results for _ in node.branches]
                then_branch, else_branch = [
                    self._steps(branch, slots, used)
                    for branch, used in zip(node.branches, inside, strict=True)
                ]
                action = records.If(then_branch=then_branch, else_branch=else_branch)
                touched = touched.union(*inside)
            else:
                action = self._node(node)
            last_uses = sorted(touched - seen)
            seen |= touched
            steps.append(
                records.Step(
                    label=node.label,
                    action=action,
                    operands=operands,
                    outputs=outputs,
                    last_uses=last_uses,
                )
            )
        return steps[::-1]

    def _call_step(self, call: _Call, slots: Mapping[str, int], seen: set[int]) -> records.Step:
        noted = call.noted
        inputs = [
            records.GraphInput(name=name, dtype=TORCH_DTYPES.get(dtype), shape=tuple(shape))
            for name, dtype, shape in noted.inputs
        ]
        used = {slots[name] for name in call.outputs}
        action = records.Call(
            operator=noted.operator,
            arguments=list(noted.arguments),
            inputs=inputs,
            nodes=self._steps(call.nodes, slots, used),
        )
        # The nodes work on a copy of the slots. Stored tensors must stay, but need no freeing.
        own = {slots[name] for node in call.nodes for name in node.outputs - call.outputs}
        last_uses = sorted({slots[name] for name in call.inputs | call.outputs} - seen)
        seen |= used - own
        return records.Step(
            label=f"the nodes of {noted.operator!r} that give {sorted(call.outputs)}",
            action=action,
            operands=[self._operand(each.name, slots) for each in noted.inputs],
            outputs=[slots[name] if name else None for name in noted.outputs],
            last_uses=last_uses,
        )

    def _stored(self, name: str, proto: onnx.TensorProto) -> Tensor:
        tensor = self._file.tensor(proto)
        # Exporters also store the 0.5 of a formula as an initializer, so scalars do not train.
        is_weight = name in self._graph.initializers and name in self._gets_gradient
        trains = is_weight and tensor.is_floating_point() and tensor.dim()
        return torch.nn.Parameter(tensor) if trains else tensor

    def _on_host(self, node: _Node) -> bool:
        return bool(node.outputs & self._feeds_setting) and not node.reads_sizes

    def _is_symbolic(self, node: _Node) -> bool:
        wanted = self._on_host(node) or bool(node.outputs & self._shape_dependent)
        return wanted and node.converts_sizes

    def _inlines(self, node: _Node, position: int) -> bool:
        """Returns whether the node takes this input as a Python constant, not a stored tensor."""
        constant = self._host_constants.get(node.proto.input[position])
        return constant is not None and (
            self._on_host(node)
            or node.marker(position, HostInput) is not None
            or (self._is_symbolic(node) and is_index_dtype(constant.dtype))
        )

    def _operand(self, name: str, slots: Mapping[str, int]) -> records.Operand:
        computed_on_host = name in self._host_computable and name not in self._host_constants
        return records.Operand(source=slots[name] if name else None, from_host=computed_on_host)

    def _operands(self, node: _Node, slots: Mapping[str, int]) -> list[records.Operand]:
        operands = []
        for position, name in enumerate(node.proto.input):
            if self._inlines(node, position):
                operand = records.Operand(
                    source=_constant(self._host_constants[name]), from_host=True
                )
            else:
                operand = self._operand(name, slots)
            if node.reads_sizes:  # a host value has a shape too
                operand["from_host"] = False
            operands.append(operand)
        return operands

    def _node(self, node: _Node) -> records.Node:
        return records.Node(
            node_type=node.kind,
            attributes={a.name: self._attribute(a, node) for a in node.proto.attribute},
            opset=node.opset,
            converter=None if node.built_in else node.convert,
            symbolic=self._is_symbolic(node),
            on_host=self._on_host(node),
        )

    def _attribute(self, attribute: onnx.AttributeProto, node: _Node) -> Any:
        if attribute.type != onnx.AttributeProto.TENSOR:
            return attribute_value(attribute)
        tensor = self._file.tensor(attribute.t)
        return _constant(HostValue.of(tensor)) if node.built_in else tensor


def _constant(value: HostValue) -> records.Constant:
    return records.Constant(items=value.items, shape=value.shape, dtype=value.dtype)


def _graph_input(value: onnx.ValueInfoProto) -> records.GraphInput:
    if not value.type.HasField("tensor_type"):
        return records.GraphInput(name=value.name, dtype=None, shape=None)
    declared = value.type.tensor_type
    # Old exporters write 0 or -1 for a dynamic size.
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in declared.shape.dim)
    return records.GraphInput(
        name=value.name,
        dtype=TORCH_DTYPES[declared.elem_type],
        shape=shape if declared.HasField("shape") else None,
    )
