"""What a converter's signature tells the loader.

A converter takes a node's inputs by position and its attributes by name, so one parameter serves
an ``axes`` that is an attribute in old opsets and an input in new ones. An input arrives as a
tensor unless it is annotated with one of the types below. ``Literal`` and ``Constraint``
restrict an attribute's values. The loader fills in the keyword-only parameters in ``CONTEXT``.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from torch import Tensor

from ascend_ops.onnx import host

Converter = Callable[..., Any]
Marker = TypeVar("Marker")

CONTEXT = ("opset", "output_count", "device")


@dataclass(frozen=True)
class HostInput:
    """Marks a setting, such as a shape or an axis, and says how to read it on the host."""

    read: Callable[[host.Value], Any]


@dataclass(frozen=True)
class NoGradient:
    """Marks a tensor input that gets no gradient."""


@dataclass(frozen=True)
class Constraint:
    """Restricts an attribute or a constant setting. ``description`` completes "it must be ..."."""

    description: str
    accepts: Callable[[Any], bool]


Ints = Annotated[list[int] | None, HostInput(host.as_list)]
RequiredInts = Annotated[list[int], HostInput(host.as_list)]
IntsOrTensor = Annotated[list[int] | Tensor, HostInput(host.as_list_or_tensor)]
Number = Annotated[Any, HostInput(host.as_number)]
NoGradTensor = Annotated[Tensor, NoGradient()]
OptionalNoGradTensor = Annotated[Tensor | None, NoGradient()]
Flag = Literal[0, 1]


def find_marker(parameter: inspect.Parameter, kind: type[Marker]) -> Marker | None:
    markers = getattr(parameter.annotation, "__metadata__", ())
    return next((marker for marker in markers if isinstance(marker, kind)), None)


def constraint_of(parameter: inspect.Parameter) -> Constraint | None:
    if get_origin(parameter.annotation) is Literal:
        choices = get_args(parameter.annotation)
        return Constraint(" or ".join(map(repr, choices)), lambda value: value in choices)
    return find_marker(parameter, Constraint)


class Signature:
    """Finds the parameter that receives each input and attribute; None where there is none."""

    def __init__(self, converter: Converter) -> None:
        try:
            self._parameters = list(inspect.signature(converter).parameters.values())
        except ValueError:  # torch's built-in functions have none, so they take no attributes
            self._parameters = [inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)]

    def input(self, position: int) -> inspect.Parameter | None:
        for index, parameter in enumerate(self._parameters):
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                break
            if index == position or parameter.kind == parameter.VAR_POSITIONAL:
                return parameter
        return None

    def attribute(self, name: str) -> inspect.Parameter | None:
        for parameter in self._parameters:
            by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if (by_name and parameter.name == name) or parameter.kind == parameter.VAR_KEYWORD:
                return parameter
        return None

    def float_defaults(self) -> dict[str, float]:
        by_name = (p for p in self._parameters if p.kind == p.KEYWORD_ONLY)
        return {p.name: p.default for p in by_name if isinstance(p.default, float)}

    def context(self) -> list[str]:
        return [p.name for p in self._parameters if p.kind == p.KEYWORD_ONLY and p.name in CONTEXT]
