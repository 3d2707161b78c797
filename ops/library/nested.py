"""The tensors among an operator's arguments or results, which may be optional or in lists."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

_PLACEHOLDER = object()
# Most values have these types, and isinstance is slow when a value is not a tensor.
_SETTINGS = frozenset([int, float, bool, str, type(None)])


def tensors_in(value: Any) -> list[Tensor]:
    kind = type(value)
    if kind is not tuple and kind is not list:
        return [value] if isinstance(value, Tensor) else []
    found = []
    for item in value:
        if type(item) is Tensor:
            found.append(item)
        elif type(item) not in _SETTINGS:
            found += tensors_in(item)
    return found


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    kind = type(value)
    if kind is not tuple and kind is not list:
        return function(value) if value is _PLACEHOLDER or isinstance(value, Tensor) else value
    mapped = []
    for item in value:
        if item is _PLACEHOLDER or type(item) is Tensor:
            mapped.append(function(item))
        else:
            mapped.append(item if type(item) in _SETTINGS else map_tensors(function, item))
    return kind(mapped)


def without_tensors(value: Any) -> Any:
    """Returns `value` with a placeholder for each tensor, so that it keeps no tensor alive."""
    return _PLACEHOLDER if type(value) is Tensor else map_tensors(lambda _: _PLACEHOLDER, value)


def replace_tensors(template: Any, items: Iterable[Any]) -> Any:
    """Returns `template` with `items` in place of its tensors or placeholders."""
    if template is _PLACEHOLDER or type(template) is Tensor:
        return next(iter(items))
    remaining = iter(items)
    return map_tensors(lambda _: next(remaining), template)


def values_at_tensors(template: Any, value: Any) -> list[Any]:
    """Returns the items of `value` at the places where `template` has a tensor or placeholder.

    None in place of a list stands for a list of None.
    """
    if type(template) not in (list, tuple):
        return [value] if template is _PLACEHOLDER or isinstance(template, Tensor) else []
    found = []
    for part, item in zip(
        template, [None] * len(template) if value is None else value, strict=True
    ):
        if part is _PLACEHOLDER:
            found.append(item)
        else:
            found += values_at_tensors(part, item)
    return found
