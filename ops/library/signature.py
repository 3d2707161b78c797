"""A schema's arguments, and how a rule, kernel or derivative gets those that it names.

Inside the library a call is one tuple, with a value for each argument of the schema.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

from torch import FunctionSchema, Tensor

Call = tuple[Any, ...]

_Parameter = inspect.Parameter


class Signature:
    def __init__(self, schema: FunctionSchema) -> None:
        if any(argument.alias_info for argument in (*schema.arguments, *schema.returns)):
            raise ValueError(f"{schema.name}: schema must not alias or write tensors, got {schema}")
        if not schema.returns or any("Tensor" not in str(out.type) for out in schema.returns):
            raise ValueError(f"{schema.name}: schema must return tensors, got {schema}")
        self.operator = schema.name
        self.names = tuple(argument.name for argument in schema.arguments)
        self.tensors = tuple(a.name for a in schema.arguments if "Tensor" in str(a.type))
        self.single_tensors = {a.name for a in schema.arguments if str(a.type) == "Tensor"}
        self.returns_list = [str(out.type).startswith("List") for out in schema.returns]
        self.returns_only_tensors = all(str(out.type) == "Tensor" for out in schema.returns)
        self.defaults = {a.name: a.default_value for a in schema.arguments if a.has_default_value()}
        self.positional = sum(not argument.kwarg_only for argument in schema.arguments)
        self._default_call = tuple(map(self.defaults.get, self.names))
        self._arranger = functools.lru_cache(self._arranger_for)
        self.tensor_positions = [self.names.index(name) for name in self.tensors]
        self.tensors_of = items_at(self.tensor_positions)
        # The other arguments. In a Scalar, 1 and 1.0 are equal but may give different dtypes.
        others = items_at([i for i, name in enumerate(self.names) if name not in self.tensors])
        has_scalar = any("number" in str(argument.type) for argument in schema.arguments)
        self.settings_of = (lambda call: tuple(map(repr, others(call)))) if has_scalar else others

    def complete(self, args: Call, kwargs: dict[str, Any]) -> Call:
        """Returns the full call. The dispatcher omits the arguments that equal their defaults."""
        if not kwargs:
            return args + self._default_call[len(args) :]
        return (*args, *map((self.defaults | kwargs).get, self.names[len(args) :]))

    def checked(self, args: Call, kwargs: dict[str, Any]) -> Call | None:
        """Works like `complete`, but returns None for a missing, repeated or unknown argument."""
        arrange = self._arranger(len(args), *kwargs)
        return arrange and arrange((*args, *kwargs.values(), *self._default_call))

    def _arranger_for(self, count: int, *keywords: str) -> Callable[[Call], Call] | None:
        rest = set(self.names[count:])
        if count > self.positional or not rest - self.defaults.keys() <= set(keywords) <= rest:
            return None
        sources = [*self.names[:count], *keywords, *self.names]
        return items_at([sources.index(name) for name in self.names])

    def split(self, call: Call) -> tuple[Call, dict[str, Any]]:
        """Returns the positional arguments and the keyword-only arguments."""
        if self.positional == len(call):
            return call, {}
        keywords = zip(self.names[self.positional :], call[self.positional :], strict=True)
        return call[: self.positional], dict(keywords)

    def named(self, call: Call) -> dict[str, Any]:
        return dict(zip(self.names, call, strict=True))

    def names_taken_by(self, function: Callable[..., Any], leading: int = 0) -> list[str]:
        """Returns the names that `function` takes after its `leading` parameters."""
        parameters = _parameters(function)[leading:]
        names = [p.name for p in parameters if p.name in self.names or _is_required(p)]
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            names += [name for name in self.names if name not in names]
        return names

    def adapt(self, role: str, function: Callable[..., Any], leading: int = 0) -> Any:
        """Wraps `function` so that it can be called with `(*leading, *call)`."""
        wanted = self.names_taken_by(function, leading)
        self.check_names(role, wanted)
        parameters = _parameters(function)[leading:]
        positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        if positional == list(self.names):
            return function  # no wrapper, so a small call has no extra cost
        positions = [leading + self.names.index(name) for name in wanted]
        with_leading = items_at([*range(leading), *positions])
        places = list(zip(wanted, positions, strict=True))

        def by_position(*args: Any) -> Any:
            return function(*with_leading(args))

        def by_name(*args: Any) -> Any:
            return function(*args[:leading], **{name: args[at] for name, at in places})

        def as_the_schema_has_them(*args: Any) -> Any:
            values, keywords = self.split(args[leading:])
            return function(*args[:leading], *values, **keywords)

        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            return function if self.positional == len(self.names) else as_the_schema_has_them
        return by_position if positional == wanted else by_name

    def check_names(self, role: str, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self.names]:
            raise TypeError(
                f"{self.operator}: {role} must name only arguments of the schema, "
                f"{list(self.names)}, got {unknown[0]!r}"
            )

    def unhandled_argument_finder(self, known: Collection[str]) -> Callable[[Call], str | None]:
        """Returns a function that finds an argument that is not `known` and not at its default.

        A kernel written before that argument was appended would give a wrong answer for it.
        """
        watched = [
            (self.names.index(name), name, default)
            for name, default in self.defaults.items()
            if name not in known
        ]

        def find(call: Call) -> str | None:
            for position, name, default in watched:
                if isinstance(call[position], Tensor) or call[position] != default:
                    return name
            return None

        return find


def items_at(positions: Sequence[int]) -> Callable[[Call], Call]:
    """Works like `itemgetter`, but the getter returns a tuple for any number of positions."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _parameters(function: Callable[..., Any]) -> list[_Parameter]:
    if inspect.isbuiltin(function):  # torch's built-in functions have no signature
        return [_Parameter("args", _Parameter.VAR_POSITIONAL)]
    return list(inspect.signature(function).parameters.values())


def _is_required(parameter: _Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic
