"""Runs a loaded graph, one step per node.

This module interprets a list of steps instead of generating Python, so no text from the file is
ever executed. ``torch.compile`` and ``torch.export`` unroll the loop. The interpreter is not
pickled: it is rebuilt from the data in ``records.py``.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ascend_ops.library.operator import OPERATORS
from ascend_ops.onnx import records
from ascend_ops.onnx.host import (
    HostValue,
    Value,
    as_number,
    as_tensor,
    fits_on_host,
    is_index_dtype,
)
from ascend_ops.onnx.literals import floats_from_literals, floats_to_literals
from ascend_ops.onnx.nodes import CONVERTERS, SIZE_CONVERTERS
from ascend_ops.onnx.overwriting import is_plain_inference, overwriters
from ascend_ops.onnx.signature import HostInput, Signature, find_marker

_CPU = torch.device("cpu")


class Interpreter:
    def __init__(self, program: records.Program) -> None:
        self.program = program
        self._inputs = tuple(_GraphInput(each) for each in program["inputs"])
        self._steps = _steps(program["steps"])
        self._overwriting_steps = _overwriting(self._steps, program["steps"])
        self._outputs = tuple(
            (_Operand(output["operand"]), output["may_alias_weight"])
            for output in program["outputs"]
        )
        self._slot_count = program["slot_count"]

    def run(self, inputs: Sequence[Any], stored: list[Tensor], device: torch.device) -> list[Any]:
        if len(inputs) != len(self._inputs):
            names = [declared.name for declared in self._inputs]
            raise TypeError(f"onnx: the graph takes the inputs {names}, got {len(inputs)} inputs")
        for position, value in enumerate(inputs):
            self._inputs[position].check(value)
            # A graph without weights runs on the device of its inputs.
            if isinstance(value, Tensor) and not value.is_cpu and device.type == "cpu":
                device = value.device

        slots: list[Any] = [*inputs, *stored]
        is_eager = not torch.compiler.is_compiling()
        overwrites = is_eager and self._overwriting_steps and is_plain_inference(slots)
        slots += [None] * (self._slot_count - len(slots))
        _run(self._overwriting_steps if overwrites else self._steps, slots, device)

        results = []
        for operand, may_alias_weight in self._outputs:
            value = operand.fetch(slots)
            value = as_tensor(value, device) if operand.from_host else value
            results.append(_copy(value) if may_alias_weight else value)
        return results


class _GraphInput:
    def __init__(self, record: records.GraphInput) -> None:
        self.name, self.dtype, self.shape = record["name"], record["dtype"], record["shape"]
        self._fixed_sizes = [(i, n) for i, n in enumerate(self.shape or ()) if n is not None]
        self._is_static = len(self._fixed_sizes) == len(self.shape or ())

    def check(self, value: object) -> None:
        if self.dtype is None:
            return
        if not isinstance(value, Tensor):
            raise TypeError(f"onnx: input {self.name!r} must be a tensor, got {type(value)}")
        # Accept any float dtype for a float input, so autocast, .half() and .double() work.
        if value.dtype != self.dtype and not (
            value.dtype.is_floating_point and self.dtype.is_floating_point
        ):
            raise TypeError(f"onnx: input {self.name!r} must be {self.dtype}, got {value.dtype}")
        if self.shape is not None and not self._has_shape(value.shape):
            raise ValueError(
                f"onnx: input {self.name!r} must have shape {list(self.shape)}, "
                f"got {list(value.shape)}"
            )

    def is_exactly(self, value: object) -> bool:
        return type(value) is Tensor and value.dtype is self.dtype and self._has_shape(value.shape)

    def _has_shape(self, shape: torch.Size) -> bool:
        if self._is_static:
            return shape == tuple(self.shape or ())
        if len(shape) != len(self.shape or ()):
            return False
        for axis, size in self._fixed_sizes:  # noqa: SIM110, since a generator triples its cost
            if shape[axis] != size:
                return False
        return True


class _Operand:
    def __init__(self, record: records.Operand, read: Callable[[Value], Any] | None = None) -> None:
        self.source, self.from_host = _as_literal(record["source"]), record["from_host"]
        self.read = read  # reads a setting, such as an axis, on the host

    def fetch(self, slots: list[Any]) -> Any:
        source = self.source
        value = slots[source] if isinstance(source, int) else floats_from_literals(source)
        return value if value is None or self.read is None else self.read(value)


def _as_literal(value: Any) -> Any:
    return floats_to_literals(HostValue(**value) if isinstance(value, dict) else value)


_Settled = tuple[list[Any], list[tuple[int, Any]], dict[str, Any]]


class _NodeStep:
    def __init__(self, step: records.Step, node: records.Node) -> None:
        self.label, self.last_uses = step["label"], tuple(step["last_uses"])
        self.outputs, self.on_host = tuple(step["outputs"]), node["on_host"]
        self.only_output = self.outputs[0] if len(self.outputs) == 1 else None
        custom = node["converter"]
        self.convert = CONVERTERS[node["node_type"]] if custom is None else custom
        # The size converter is tried first, if all the inputs are integers on the host.
        self.convert_sizes = SIZE_CONVERTERS[node["node_type"]] if node["symbolic"] else None

        signature, operands = Signature(self.convert), []
        for position, operand in enumerate(step["operands"]):
            parameter = signature.input(position)
            setting = find_marker(parameter, HostInput) if parameter else None
            operands.append(_Operand(operand, setting.read if setting else None))
        self.operands = tuple(operands)
        self.tensors_from_host = [i for i, o in enumerate(operands) if o.from_host and not o.read]

        context = {"opset": node["opset"], "output_count": len(self.outputs)}
        wanted = [name for name in signature.context() if name not in node["attributes"]]
        keywords = signature.float_defaults() | node["attributes"]
        keywords |= {name: context[name] for name in wanted if name in context}
        self.keywords = {name: _as_literal(value) for name, value in keywords.items()}
        self.takes_device = "device" in wanted

    def run(self, slots: list[Any], device: torch.device) -> None:
        results = self._compute(slots, _CPU if self.on_host else device)
        if type(results) is Tensor and self.only_output is not None:
            slots[self.only_output] = results
            return
        if not isinstance(results, tuple):
            results = (results,)
        if len(results) < len(self.outputs):
            raise ValueError(
                f"onnx: the converter must give a tuple of {len(self.outputs)}, got {len(results)}"
            )
        for position, slot in enumerate(self.outputs):
            if slot is not None:
                slots[slot] = results[position]

    def _compute(self, slots: list[Any], device: torch.device) -> Any:
        constants, varying, keywords = self._settle() if is_dynamo_compiling() else self._settled
        inputs = list(constants)
        for position, operand in varying:
            inputs[position] = slots[operand] if type(operand) is int else operand.fetch(slots)
        if self.convert_sizes is not None and all(map(_is_sizes, inputs)):
            sizes = self.convert_sizes(*inputs, **keywords)
            if sizes is not None:
                return sizes
        for position in self.tensors_from_host:
            inputs[position] = as_tensor(inputs[position], device)
        if self.takes_device:
            return self.convert(*inputs, **keywords, device=device)
        return self.convert(*inputs, **keywords)

    def _settle(self) -> _Settled:
        """Returns the constant inputs, the slots or operands of the others, and the keywords."""
        constants, varying = [], []
        for position, operand in enumerate(self.operands):
            in_slot = isinstance(operand.source, int)
            constants.append(None if in_slot else operand.fetch([]))
            if in_slot and operand.read is None:
                varying.append((position, operand.source))
            elif in_slot or isinstance(constants[position], list):  # a converter may change a list
                varying.append((position, operand))
        keywords = {name: floats_from_literals(value) for name, value in self.keywords.items()}
        return constants, varying, keywords

    @functools.cached_property
    def _settled(self) -> _Settled:
        return self._settle()


def _is_sizes(value: Any) -> bool:
    if isinstance(value, HostValue):
        # An empty constant may claim any length along its other axes.
        return is_index_dtype(value.dtype) and (len(value.items) > 0 or fits_on_host(value.shape))
    return not torch.is_tensor(value)


class _IfStep:
    def __init__(self, step: records.Step, branches: records.If) -> None:
        self.label, self.last_uses = step["label"], tuple(step["last_uses"])
        self.outputs = tuple(slot for slot in step["outputs"] if slot is not None)
        self.condition = _Operand(step["operands"][0])
        self.then_branch = _steps(branches["then_branch"])
        self.else_branch = _steps(branches["else_branch"])

    def run(self, slots: list[Any], device: torch.device) -> None:
        condition = self.condition.fetch(slots)
        if isinstance(condition, HostValue) or not torch.compiler.is_compiling():
            truth = as_number(condition)
            if guard_or_false(truth != 0):
                return _run(self.then_branch, slots, device)
            if guard_or_false(truth == 0):
                return _run(self.else_branch, slots, device)

        # The condition depends on data, so the traced graph must hold both branches.
        def results(steps: tuple["_Step", ...]) -> tuple[Tensor, ...]:
            own = list(slots)
            _run(steps, own, device)
            return tuple(_copy(as_tensor(own[slot], device)) for slot in self.outputs)

        flag = truth != 0 if isinstance(condition, HostValue) else condition
        chosen = torch.cond(
            flag, lambda: results(self.then_branch), lambda: results(self.else_branch)
        )
        for slot, result in zip(self.outputs, chosen, strict=True):
            slots[slot] = result


class _CallStep:
    """Runs one of our operators in place of its exported nodes, where both give one answer."""

    def __init__(self, step: records.Step, call: records.Call) -> None:
        self.label, self.last_uses = step["label"], tuple(step["last_uses"])
        self.outputs = [(i, slot) for i, slot in enumerate(step["outputs"]) if slot is not None]
        self.sources: list[Any] = [operand["source"] for operand in step["operands"]]
        self.inputs, self.nodes = list(map(_GraphInput, call["inputs"])), _steps(call["nodes"])
        self.operator, self.arguments = OPERATORS[call["operator"]], call["arguments"]
        self.tensor_arguments = [
            (position, index)
            for position, index in enumerate(self.arguments)
            if position in self.operator.signature.tensor_positions and index is not None
        ]

    def run(self, slots: list[Any], device: torch.device) -> None:
        results = None if torch.compiler.is_compiling() else self._by_operator(slots, device)
        if results is None:
            own = list(slots)
            _run(self.nodes, own, device)
            for _, slot in self.outputs:
                slots[slot] = own[slot]
            return
        for position, slot in self.outputs:
            result = results[position]
            slots[slot] = torch.view_as_real(result) if result.is_complex() else result

    def _by_operator(self, slots: list[Any], device: torch.device) -> Any:
        tensors = [slots[source] for source in self.sources]
        if not all(map(_GraphInput.is_exactly, self.inputs, tensors)):
            return None
        # The nodes have other derivatives than the operator, such as a gradient for boxes.
        if device != _CPU or not is_plain_inference(tensors):
            return None
        arguments = list(self.arguments)
        for position, index in self.tensor_arguments:
            is_one = type(index) is int
            arguments[position] = tensors[index] if is_one else [tensors[i] for i in index]
        try:
            results = self.operator.fast_call(*arguments)
        except (IndexError, ValueError):  # a graph has an answer for these too, such as NaN
            return None
        return results if type(results) is tuple else (results,)


_Step = _NodeStep | _IfStep | _CallStep


def _steps(steps: list[records.Step]) -> tuple[_Step, ...]:
    def build(step: records.Step, action: Any) -> _Step:
        if "operator" in action:
            return _CallStep(step, action)
        return _IfStep(step, action) if "then_branch" in action else _NodeStep(step, action)

    return tuple(build(step, step["action"]) for step in steps)


def _overwriting(steps: tuple[Any, ...], recorded: list[records.Step]) -> tuple[Any, ...]:
    """Returns a copy of `steps` in which some overwrite their inputs, or () if none can."""
    changed, found = list(steps), overwriters(recorded)
    for index, overwrite in found.items():
        changed[index] = step = copy.copy(steps[index])
        step.convert = functools.partial(overwrite, step.convert)
    return tuple(changed) if found else ()


def _run(steps: tuple[_Step, ...], slots: list[Any], device: torch.device) -> None:
    for step in steps:
        try:
            step.run(slots, device)
        except Exception as error:
            error.__notes__ = [*getattr(error, "__notes__", ()), f"in {step.label}"]
            raise
        for slot in step.last_uses:
            slots[slot] = None


def _copy(value: Any) -> Any:
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return value if value is None else value.clone(memory_format=torch.contiguous_format)
