"""Lets a node write its result over a large input that nothing will read again.

On the CPU, the page faults of a new tensor often take longer than the arithmetic that fills it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.nested import tensors_in
from ascend_ops.library.shortcut import can_skip_dispatcher
from ascend_ops.onnx import records
from ascend_ops.onnx.signature import Converter

_SMALLEST = 1 << 16  # bytes

# Keyed by node type and number of inputs. For floats of one dtype, these match the converters.
_WITH_OUT: dict[tuple[str, int], Callable[..., Tensor]] = {
    ("Abs", 1): torch.abs,
    ("Add", 2): torch.add,
    ("Div", 2): torch.div,
    ("Exp", 1): torch.exp,
    ("Log", 1): torch.log,
    ("Max", 2): torch.maximum,
    ("Min", 2): torch.minimum,
    ("Mul", 2): torch.mul,
    ("Neg", 1): torch.neg,
    ("Pow", 2): torch.pow,
    ("Relu", 1): lambda x, out: out.relu_(),
    ("Sigmoid", 1): torch.sigmoid,
    ("Sub", 2): torch.sub,
    ("Where", 3): torch.where,
}
# More node types whose result never shares memory with an input.
_ALSO_COPY = {"Conv", "Equal", "Gather", "Greater", "Less", "MatMul", "Shape"}


def is_plain_inference(values: list[Any]) -> bool:
    """Returns whether a run on these values is eager, on the CPU, and without derivatives."""
    tensors, has_autograd = tensors_in(values), torch.is_grad_enabled()
    for tensor in tensors:
        if type(tensor) not in (Tensor, torch.nn.Parameter) or not tensor.is_cpu:
            return False
        if has_autograd and tensor.requires_grad:
            return False
    is_plain = bool(tensors) and can_skip_dispatcher(tensors[0])
    return is_plain and not torch.is_autocast_enabled("cpu")


def overwriters(steps: Sequence[records.Step]) -> dict[int, Callable[..., Any]]:
    """Maps the index of each step that may overwrite an input to a function that does so.

    The function takes the step's converter and its inputs.
    """
    everywhere = list(_with_branches(steps))
    if any(step["action"].get("converter") for step in everywhere):
        return {}  # a user's converter may keep a tensor, or introduce a gradient
    unshared = {step["outputs"][0] for step in steps if _copies(step)}
    unshared -= {slot for step in everywhere if not _copies(step) for slot in _sources(step)}
    found: dict[int, Callable[..., Any]] = {}
    for index, step in enumerate(steps):
        spare = unshared.intersection(step["last_uses"])
        places = [at for at, slot in enumerate(_sources(step)) if slot in spare]
        if places and (function := _WITH_OUT.get(_kind(step))):
            found[index] = partial(_overwrite, function, places)
    return found


def _overwrite(
    function: Callable[..., Tensor], places: list[int], convert: Converter, *inputs: Tensor
) -> Any:
    for place in places:
        spare = inputs[place]
        if spare.nbytes >= _SMALLEST and _can_hold(spare, inputs):
            return function(*inputs, out=spare)
    return convert(*inputs)


def _can_hold(spare: Tensor, inputs: Sequence[Tensor]) -> bool:
    def broadcasts(tensor: Tensor) -> bool:
        pairs = zip(reversed(tensor.shape), reversed(spare.shape), strict=False)
        return tensor.dim() <= spare.dim() and all(size in (1, full) for size, full in pairs)

    values = inputs[-2:]  # without Where's condition
    is_float = spare.is_floating_point() and all(value.dtype is spare.dtype for value in values)
    return is_float and all(map(broadcasts, inputs))


def _with_branches(steps: Sequence[records.Step]) -> Iterator[records.Step]:
    for step in steps:
        yield step
        action: Any = step["action"]
        yield from _with_branches([*action.get("then_branch", ()), *action.get("else_branch", ())])


def _kind(step: records.Step) -> tuple[Any, int]:
    return step["action"].get("node_type"), len(step["operands"])


def _copies(step: records.Step) -> bool:
    return _kind(step) in _WITH_OUT or _kind(step)[0] in _ALSO_COPY


def _sources(step: records.Step) -> list[int | None]:
    sources = (operand["source"] for operand in step["operands"])
    return [source if isinstance(source, int) else None for source in sources]
