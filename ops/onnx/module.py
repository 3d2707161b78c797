"""The module that runs a loaded graph, one step per node.

It interprets a list instead of generating Python, so no text from the file is ever run.
``torch.compile`` and ``torch.export`` unroll the loop.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ascend_ops.onnx.host import Host, Value, as_tensor, is_index_dtype
from ascend_ops.onnx.literals import thaw


@dataclass(frozen=True)
class Operand:
    """Where a step finds one input."""

    source: int | Host | None  # a slot, a constant, or None for an absent input
    read: Callable[[Value], Any] | None  # for a setting
    from_host: bool  # it may have to be made into a tensor, or moved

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
        for slot in self.last_uses:
            slots[slot] = None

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
    return is_index_dtype(value.dtype) if isinstance(value, Host) else not torch.is_tensor(value)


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
        steps: tuple[Step, ...],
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
        for step in self._steps:
            try:
                step.run(slots, device)
            except Exception as error:
                error.__notes__ = [f"in {step.label}"]
                raise

        results = tuple(
            as_tensor(result.fetch(slots), device) if result.from_host else result.fetch(slots)
            for result in self._results
        )
        return results[0] if len(results) == 1 else results

    def extra_repr(self) -> str:
        return f"inputs={[a.name for a in self._arguments]}, nodes={len(self._steps)}"


def _identifier(index: int, name: str) -> str:
    """A name that is unique, safe in generated code, and still recognisable in a state dict."""
    return f"t{index}_" + "".join(c if c.isascii() and c.isalnum() else "_" for c in name[:80])
