"""The module that runs a loaded graph, one step per node.

It interprets a list instead of generating Python, so no text from the file is ever run.
``torch.compile`` and ``torch.export`` unroll the loop.

Users' pickles name these classes and their fields, and the functions that the steps hold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ascend_ops.onnx.host import Host, Value, as_number, as_tensor, fits, is_index_dtype
from ascend_ops.onnx.literals import thaw


@dataclass(frozen=True)
class Operand:
    """Where a step finds one input."""

    source: int | Host | None  # a slot, a constant, or None for an absent input
    read: Callable[[Value], Any] | None  # for a setting
    from_host: bool  # it may have to be made into a tensor, or moved
    borrowed: bool = True  # as a result: it may share memory with a weight, so it is copied

    def fetch(self, slots: list[Any]) -> Any:
        value = slots[self.source] if isinstance(self.source, int) else thaw(self.source)
        return value if value is None or self.read is None else self.read(value)


@dataclass(frozen=True)
class Step:
    label: str
    convert: Callable[..., Any]
    convert_sizes: Callable[..., Host | None] | None  # tried first, while the inputs are integers
    operands: tuple[Operand, ...]
    keywords: dict[str, Any]
    takes_device: bool
    on_host: bool  # it computes a setting from shapes and constants alone
    outputs: tuple[int | None, ...]
    last_uses: tuple[int, ...]

    def run(self, slots: list[Any], device: torch.device) -> None:
        results = self._compute(slots, torch.device("cpu") if self.on_host else device)
        if not isinstance(results, tuple):
            results = (results,)
        if len(results) < len(self.outputs):
            raise ValueError(
                f"onnx: the converter must give a tuple of {len(self.outputs)}, got {len(results)}"
            )
        for slot, result in zip(self.outputs, results, strict=False):
            if slot is not None:
                slots[slot] = result

    def _compute(self, slots: list[Any], device: torch.device) -> Any:
        inputs = [operand.fetch(slots) for operand in self.operands]
        keywords = {name: thaw(value) for name, value in self.keywords.items()}
        if self.convert_sizes is not None and all(_is_sizes(value) for value in inputs):
            sizes = self.convert_sizes(*inputs, **keywords)
            if sizes is not None:
                return sizes
        for position, operand in enumerate(self.operands):
            if operand.from_host and operand.read is None:
                inputs[position] = as_tensor(inputs[position], device)
        if self.takes_device:
            keywords["device"] = device
        return self.convert(*inputs, **keywords)


def _is_sizes(value: Any) -> bool:
    if isinstance(value, Host):
        # An empty constant may claim any length along its other axes.
        return is_index_dtype(value.dtype) and (bool(value.items) or fits(value.shape))
    return not torch.is_tensor(value)


@dataclass(frozen=True)
class Choice:
    """An If. Both branches end by filling ``outputs``."""

    label: str
    condition: Operand
    then: tuple["Step | Choice", ...]
    otherwise: tuple["Step | Choice", ...]
    outputs: tuple[int, ...]
    last_uses: tuple[int, ...]

    def run(self, slots: list[Any], device: torch.device) -> None:
        condition = self.condition.fetch(slots)
        if isinstance(condition, Host) or not torch.compiler.is_compiling():
            truth = as_number(condition)
            if guard_or_false(truth != 0):
                return _run(self.then, slots, device)
            if guard_or_false(truth == 0):
                return _run(self.otherwise, slots, device)

        # While tracing, only the data can tell, so the graph holds both branches.
        def results(steps: tuple[Step | Choice, ...]) -> tuple[Tensor, ...]:
            own = list(slots)
            _run(steps, own, device)
            return tuple(_copy(as_tensor(own[slot], device)) for slot in self.outputs)

        flag = truth != 0 if isinstance(condition, Host) else condition
        chosen = torch.cond(flag, lambda: results(self.then), lambda: results(self.otherwise))
        for slot, result in zip(self.outputs, chosen, strict=True):
            slots[slot] = result


def _run(steps: tuple[Step | Choice, ...], slots: list[Any], device: torch.device) -> None:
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


@dataclass(frozen=True)
class Argument:
    """A graph input as the file declares it. None stands for a free size or an unknown rank."""

    name: str
    dtype: torch.dtype | None  # None for a sequence or an optional, which are passed on as given
    shape: tuple[int | None, ...] | None

    def check(self, value: object) -> None:
        if self.dtype is None:
            return
        if not isinstance(value, Tensor):
            raise TypeError(f"onnx: input {self.name!r} must be a tensor, got {type(value)}")
        # Any float will do for a float, so that autocast, .half() and .double() work.
        if value.dtype != self.dtype and not (
            value.dtype.is_floating_point and self.dtype.is_floating_point
        ):
            raise TypeError(f"onnx: input {self.name!r} must be {self.dtype}, got {value.dtype}")
        if self.shape is not None and (
            value.dim() != len(self.shape)
            or any(n is not None and n != m for n, m in zip(self.shape, value.shape, strict=True))
        ):
            raise ValueError(
                f"onnx: input {self.name!r} must have shape {list(self.shape)}, "
                f"got {list(value.shape)}"
            )


class OnnxModule(torch.nn.Module):
    """An ONNX graph, as :func:`ascend_ops.onnx.load` returns it.

    Slots are numbered: first the arguments, then the stored tensors, then the steps' results.
    """

    _device_marker: Tensor

    def __init__(
        self,
        arguments: tuple[Argument, ...],
        stored: dict[str, Tensor],
        steps: tuple[Step | Choice, ...],
        results: tuple[Operand, ...],
        slot_count: int,
    ) -> None:
        super().__init__()
        self._arguments, self._steps, self._results = arguments, steps, results
        self._slot_count = slot_count
        self._attributes = {name: _identifier(index, name) for index, name in enumerate(stored)}
        self._stored = tuple(self._attributes.values())
        for name, tensor in stored.items():
            if isinstance(tensor, torch.nn.Parameter):
                self.register_parameter(self._attributes[name], tensor)
            else:
                self.register_buffer(self._attributes[name], tensor)
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)

    def initializer(self, name: str) -> Tensor:
        """The parameter or buffer that the file calls ``name``."""
        if name not in self._attributes:
            raise KeyError(f"onnx: the module holds no tensor named {name!r}")
        return getattr(self, self._attributes[name])

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        if len(inputs) != len(self._arguments):
            names = [argument.name for argument in self._arguments]
            raise TypeError(f"onnx: the graph takes the inputs {names}, got {len(inputs)} inputs")
        device = self._device_marker.device
        for argument, value in zip(self._arguments, inputs, strict=True):
            argument.check(value)
            # A graph with no weights follows its inputs.
            if device.type == "cpu" and isinstance(value, Tensor):
                device = value.device

        slots: list[Any] = [*inputs, *[getattr(self, name) for name in self._stored]]
        slots += [None] * (self._slot_count - len(slots))
        _run(self._steps, slots, device)

        results = []
        for result in self._results:
            value = result.fetch(slots)
            value = as_tensor(value, device) if result.from_host else value
            results.append(_copy(value) if result.borrowed else value)
        return results[0] if len(results) == 1 else tuple(results)

    def extra_repr(self) -> str:
        return f"inputs={[a.name for a in self._arguments]}, nodes={len(self._steps)}"


def _identifier(index: int, name: str) -> str:
    """A name that is unique, safe in generated code, and still recognisable in a state dict."""
    return f"t{index}_" + "".join(c if c.isascii() and c.isalnum() else "_" for c in name[:80])
