"""The records of the operator table, and tensors to fill them with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

# What an oracle returns: the outputs, and a function from their gradients to the inputs' gradients.
Expected = tuple[list[np.ndarray], Callable[..., list[np.ndarray]] | None]


class Call:
    """Named arguments for an operator, with tensors on the CPU."""

    def __init__(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self.name, self.args, self.kwargs = name, args, kwargs

    def __repr__(self) -> str:
        return self.name

    def with_inputs(self, inputs: Sequence[Tensor]) -> "Call":
        """The same call with other leading arguments."""
        return Call(self.name, *inputs, *self.args[len(inputs) :], **self.kwargs)

    def map(self, function: Callable[[Tensor], Any]) -> "Call":
        def convert(arg: Any) -> Any:
            if isinstance(arg, list):
                return [convert(item) for item in arg]
            return function(arg) if isinstance(arg, Tensor) else arg

        return Call(self.name, *map(convert, self.args), **self.kwargs)

    def to(self, device: torch.device | str) -> "Call":
        """Copies of the tensors on `device`, with their strides and offsets."""

        def move(tensor: Tensor) -> Tensor:
            stored = tensor.untyped_storage().nbytes() // tensor.element_size()
            storage = tensor.as_strided((stored,), (1,), 0).to(device, copy=True)
            return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

        return self.map(move)


@dataclass
class BadCall:
    call: Call
    error: type[Exception]
    mentions: str  # the message starts with the operator's name and matches this pattern
    needs_data: bool = False  # so fake and meta tensors cannot fail

    def __repr__(self) -> str:
        return self.call.name


@dataclass
class Row:
    function: Callable[..., Any]
    samples: Callable[[], Iterable[Call]]
    bad_calls: Callable[[], Iterable[BadCall]]
    oracle: Callable[..., Expected]  # takes NumPy arrays in the tensors' place
    exact: bool  # whether it only moves or selects values, and must match bit for bit
    differentiable: int = 1  # how many leading arguments get gradients

    @property
    def name(self) -> str:
        return self.function.__name__

    def __repr__(self) -> str:
        return self.name


def normal(*shape: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> Tensor:
    """Repeatable values that leave torch's generator alone."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=torch.float64, generator=generator).to(dtype)


def layouts(tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    """`tensor` in the layouts that users bring; the expanded one has other values."""
    yield "contiguous", tensor
    backwards = list(reversed(range(tensor.dim())))
    yield "transposed", tensor.permute(backwards).contiguous().permute(backwards)
    yield "strided", torch.stack([-tensor, tensor], dim=-1)[..., 1]
    yield "expanded", tensor[..., :1].expand_as(tensor)
    if tensor.dim() == 4:
        yield "channels_last", tensor.contiguous(memory_format=torch.channels_last)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
