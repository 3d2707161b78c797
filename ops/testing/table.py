"""The classes that make up the operator table, and helpers that create sample tensors."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascend_ops.library.nested import replace_tensors, tensors_in
from ascend_ops.library.operator import OPERATORS

# What an oracle returns: the outputs, and a function from their gradients to the inputs' gradients.
Expected = tuple[list[np.ndarray], Callable[..., list[Any]] | None]
Device = torch.device | str


class Call:
    """A name and the arguments for one call of an operator, with tensors on the CPU."""

    def __init__(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self.name, self.args, self.kwargs = name, args, kwargs

    def __repr__(self) -> str:
        return self.name

    @property
    def tensors(self) -> list[Tensor]:
        """All tensor arguments in order, including those in lists and keyword arguments."""
        return tensors_in([*self.args, *self.kwargs.values()])

    def with_tensors(self, tensors: Iterable[Any]) -> "Call":
        """Returns the same call with its tensors replaced by `tensors`, in order."""
        args, values = replace_tensors([self.args, list(self.kwargs.values())], tensors)
        return Call(self.name, *args, **dict(zip(self.kwargs, values, strict=True)))

    def map(self, function: Callable[[Tensor], Any]) -> "Call":
        return self.with_tensors([function(tensor) for tensor in self.tensors])

    def to(self, device: Device) -> "Call":
        """Returns the call with its tensors copied to `device`, keeping strides and offsets."""
        return self.map(lambda tensor: copy_to(tensor, device))


@dataclass
class BadCall:
    call: Call
    error: type[Exception]
    mentions: str  # the message starts with the operator's name and matches this pattern
    needs_data: bool = False  # if True, fake and meta tensors cannot trigger the error

    def __repr__(self) -> str:
        return self.call.name


@dataclass
class Row:
    """Everything that the checks need to know about an operator.

    Args:
        function: the public function, or the `torch.ops` overload.
        samples: valid calls, whose values and gradients are compared with the oracle's.
        bad_calls: calls that must be refused.
        oracle: takes NumPy arrays in place of tensors. It returns a list of outputs, and a function
            from the gradients of the float outputs to those of the differentiable arguments. If
            that function is None, gradients are checked by finite differences alone.
        exact: whether the operator only moves or selects values, and must match bit for bit.
        differentiable: the names of the arguments that get gradients, or how many leading ones do.
        examples: a few small calls with ordinary float32 values, for the slow checks. By default,
            the first such sample for each set of arguments that the samples pass.
        magnitudes: like the oracle, but returns the total magnitude of each sum's terms. The
            error of that sum is measured against this total. See `of_magnitudes`.
        workloads: float32 calls of realistic sizes, which `python -m ascend_ops tune` times.
        peer: torch's own function with these arguments, if it has one, to time beside them.
        sized_by_data: whether values decide a result's shape, which rules out meta and vmap.
        view: whether the result may alias the input.
    """

    function: Callable[..., Any]
    samples: Callable[[], Iterable[Call]]
    bad_calls: Callable[[], Iterable[BadCall]]
    oracle: Callable[..., Expected]
    exact: bool
    differentiable: int | Sequence[str] = 1
    _: KW_ONLY
    examples: Callable[[], Iterable[Call]] = tuple
    magnitudes: Callable[..., Expected] | None = None
    workloads: Callable[[], Iterable[Call]] = tuple
    peer: Callable[..., Any] | None = None
    sized_by_data: bool = False
    view: bool = False

    def __post_init__(self) -> None:
        if self.examples is tuple:
            self.examples = self._ordinary_samples
        if unknown := [name for name in self._trained if name not in self.parameters]:
            raise ValueError(
                f"Row: differentiable must name arguments of {self.name}, "
                f"which are {self.parameters}, got {unknown}"
            )

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self.function.__name__.partition(".")[0]  # drops an overload's ".default"

    @property
    def file(self) -> str:
        """The stem of the operator's file name, which is the same in each folder."""
        return self.function.__module__.rpartition(".")[2]

    @property
    def refuses(self) -> dict[str, str]:
        """Where the operator does not run, and why: see `Operator`."""
        operators = (operator for operator in OPERATORS.values() if self.name in operator.known_as)
        return {key: reason for operator in operators for key, reason in operator.refuses.items()}

    @property
    def parameters(self) -> list[str]:
        if schema := getattr(self.function, "_schema", None):
            return [argument.name for argument in schema.arguments]
        return list(inspect.signature(self.function).parameters)

    @property
    def _trained(self) -> Sequence[str]:
        chosen = self.differentiable
        return self.parameters[:chosen] if isinstance(chosen, int) else chosen

    def named(self, call: Call) -> dict[str, Any]:
        return dict(zip(self.parameters, call.args, strict=False)) | call.kwargs

    def inputs(self, call: Call) -> list[int]:
        """Returns the indices in `call.tensors` that get gradients, in `differentiable` order."""
        tensors = call.tensors
        places = self.named(call.with_tensors(map(torch.tensor, range(len(tensors)))))
        chosen = map(int, tensors_in([places.get(name) for name in self._trained]))
        return [place for place in chosen if is_inexact(tensors[place])]

    def calling(self, function: Callable[..., Any]) -> "Row":
        """Returns this row with another function of the same arguments, such as a compiled one."""
        return replace(self, function=wraps(self.function)(lambda *a, **k: function(*a, **k)))

    def run(self, call: Call) -> tuple[Tensor, ...]:
        results = self.function(*call.args, **call.kwargs)
        return tuple(tensors_in(list(results) if isinstance(results, tuple) else results))

    def module(self, call: Call) -> torch.nn.Module:
        """Returns a module for exporters, which maps tensors like `call.tensors` to a tuple."""
        return _Module(lambda *tensors: self.run(call.with_tensors(tensors))).eval()

    def _ordinary_samples(self) -> list[Call]:
        def is_ordinary(tensor: Tensor) -> bool:
            is_precise = not tensor.is_floating_point() or tensor.element_size() >= 4
            return is_precise and tensor.numel() > 0 and bool(tensor.isfinite().all())

        first: dict[frozenset[str], Call] = {}
        for call in self.samples():
            if all(map(is_ordinary, call.tensors)):
                given = (name for name, arg in self.named(call).items() if arg is not None)
                first.setdefault(frozenset(given), call)
        if not first:
            raise ValueError(
                f"Row: {self.name} needs examples, or a sample of finite float32 values, got none"
            )
        return list(first.values())


class _Module(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: Tensor) -> Any:
        return self.function(*tensors)


def of_magnitudes(oracle: Callable[..., Expected], factors: int = 1) -> Callable[..., Expected]:
    """Builds `Row.magnitudes` from `oracle`.

    Each result must be a sum of products of the first `factors` arguments and weights >= 0.
    """

    def magnitudes(*args: Any, **kwargs: Any) -> Expected:
        outputs, pull_back = oracle(*map(_absolute, args[:factors]), *args[factors:], **kwargs)
        return outputs, pull_back and (lambda *grads: pull_back(*map(_absolute, grads)))

    return magnitudes


def _absolute(values: Any) -> Any:
    if isinstance(values, (list, tuple)):
        return list(map(_absolute, values))
    return abs(values.real) + 1j * abs(values.imag) if np.iscomplexobj(values) else abs(values)


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def copy_to(tensor: Tensor, device: Device) -> Tensor:
    """Copies a tensor to `device`. Unlike `Tensor.to`, it keeps gaps, overlaps and the offset."""
    stored = tensor.untyped_storage().nbytes() // tensor.element_size()
    storage = tensor.detach().as_strided((stored,), (1,), 0).to(device, copy=True)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def normal(*shape: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> Tensor:
    """Returns repeatable, normally distributed values, without using torch's global generator."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=torch.float64, generator=generator).to(dtype)


def layouts(tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yields (name, `tensor`) in each common layout. The expanded one has different values."""
    yield "contiguous", tensor
    backwards = list(reversed(range(tensor.dim())))
    yield "transposed", tensor.permute(backwards).contiguous().permute(backwards)
    yield "strided", torch.stack([-tensor, tensor], dim=-1)[..., 1]
    yield "expanded", tensor[..., :1].expand_as(tensor)
    if tensor.dim() == 4:
        yield "channels_last", tensor.contiguous(memory_format=torch.channels_last)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
