"""Stops `torch.jit.trace` from freezing a number that comes from a tensor, such as a size.

The tracer gives such a number as a 0-d tensor, and follows it only into ATen's operators and into
scripts. So the number carries its tensor along, and the operator is called from a script that reads
the tensor on every run.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import private
from ascend_ops.library.signature import Call


def _recorded(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Returns the method of TracedInt for an arithmetic operator, and the reflected method."""

    def apply(left: Any, right: Any) -> Any:
        if not (isinstance(left, int) and isinstance(right, int)):
            return NotImplemented
        number = TracedInt(function(int(left), int(right)))
        number.tensor = function(for_aten(left), for_aten(right))
        return number

    return apply, lambda right, left: apply(left, right)


class TracedInt(int):
    """An integer whose sums, products and quotients with integers are traced too."""

    tensor: Tensor

    __add__, __radd__ = _recorded(operator.add)
    __sub__, __rsub__ = _recorded(operator.sub)
    __mul__, __rmul__ = _recorded(operator.mul)
    __floordiv__, __rfloordiv__ = _recorded(operator.floordiv)


class TracedFloat(float):
    tensor: Tensor


TRACED = TracedInt, TracedFloat


def traced_number(tensor: Tensor) -> Any:
    number: Any = tensor.item()
    if type(number) in (int, float):
        number = TracedInt(number) if isinstance(number, int) else TracedFloat(number)
        number.tensor = tensor
    return number


def for_aten(number: int) -> Any:
    """Returns `number` in the form in which the tracer follows it into ATen's operators."""
    return number.tensor if isinstance(number, TracedInt) else number


def is_traced(value: Any) -> bool:
    return any(map(is_traced, value)) if type(value) in (list, tuple) else type(value) in TRACED


def call_from_script(op: private.OpOverload, call: Call) -> Any:
    values = [_as_tensor(value) if is_traced(value) else value for value in call]
    return _script(op, tuple(map(is_traced, call)))(*values)


def _as_tensor(value: Any) -> Tensor:
    if type(value) in (list, tuple):
        return torch.stack([_as_tensor(item) for item in value])
    dtype = torch.int64 if isinstance(value, int) else torch.float64
    if type(value) in TRACED:
        return value.tensor.to("cpu", dtype)
    return torch.tensor(value, dtype=dtype, device="cpu")


@functools.cache
def _script(op: private.OpOverload, traced: tuple[bool, ...]) -> Any:
    """Returns a TorchScript function that calls `op`. Its source comes from the schema alone."""
    schema = private.schema_of(op)
    parameters, arguments = [], []
    for index, (argument, as_tensor) in enumerate(zip(schema.arguments, traced, strict=True)):
        name, kind = f"a{index}", argument.type.annotation_str
        parameters.append(f"{name}: {'Tensor' if as_tensor else kind}")
        if as_tensor:
            number = "int" if "int" in kind else "float"
            as_list = f"torch.jit.annotate(List[{number}], {name}.tolist())"
            name = as_list if "List" in kind else f"{number}({name})"
        arguments.append(f"{argument.name}={name}" if argument.kwarg_only else name)
    target = f"torch.ops.{schema.name.replace('::', '.')}"
    source = f"def call({', '.join(parameters)}):\n    return {target}({', '.join(arguments)})\n"
    name = f"{schema.name.replace('::', '.')}_{''.join(str(int(flag)) for flag in traced)}"
    return private.script_function(name, torch.jit.CompilationUnit(source).call.graph)
