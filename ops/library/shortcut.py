"""Recognizes calls on ordinary CPU tensors, which can skip the dispatcher and the shape rule."""

import importlib
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from ascend_ops.library.definition import Definition
from ascend_ops.library.nested import replace_tensors, tensors_in, without_tensors
from ascend_ops.library.signature import Call

try:
    speed: Any = importlib.import_module("ascend_ops.library.private_speed")
except (ImportError, AttributeError):  # this torch lacks a name, so every call is dispatched
    speed = None

_PLAIN_TYPES = Tensor, torch.nn.Parameter
_MOST_SHAPES = 128
_PATIENCE = 16  # runs of the rule on the same shapes, before a kind of call is remembered
_MOST_KINDS = 8  # kinds of call kept for the same shapes; they are tried in turn
_DESCRIPTIONS = int, tuple, torch.dtype, torch.device, torch.layout  # types of tensor metadata

Shapes = tuple[Any, ...]
# Whether autograd would see a tensor that requires a gradient, and a function to allocate results.
Plan = tuple[bool, Callable[[Call], Any]]


def can_skip_dispatcher(tensor: Tensor) -> bool:
    """Returns whether a view operator on `tensor` can call its body without the dispatcher."""
    if is_compiling() or speed is None:
        return False
    return type(tensor) in _PLAIN_TYPES and speed.no_mode_is_on()


def shapes_of(values: Any, tensors: list[Tensor]) -> Shapes | None:
    """Returns the shapes of tensor arguments, and appends the tensors to `tensors`.

    Returns None for a subclass, a nested tensor, or anything that the dispatcher has to convert.
    """
    shapes: list[Any] = []
    for value in values:
        kind = type(value)
        if kind in _PLAIN_TYPES:
            try:
                shapes.append(value.shape)
            except RuntimeError:  # it is nested, or wraps a nested tensor
                return None
            tensors.append(value)
        elif value is None:
            shapes.append(None)
        elif kind in (list, tuple) and (inner := shapes_of(value, tensors)) is not None:
            shapes.append(inner)
        else:
            return None
    return tuple(shapes)


class _Kind(NamedTuple):
    """Calls that the rule cannot tell apart."""

    settings: Any
    guards: list[Any]  # one for each tensor
    plan: Plan


class _Watch(TorchFunctionMode):
    """Detects whether a rule only allocates, or also sets values as `zeros` does."""

    allocates = does_more = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if "empty" in getattr(func, "__name__", ""):
            self.allocates = True
        elif not isinstance(result, _DESCRIPTIONS) or tensors_in(result):
            self.does_more = True
        return result


class Shortcut:
    """Allocates results with the layout that the rule chose for an earlier call of the same kind.

    Remembering a kind costs several runs of the rule, and a detector's number of boxes changes with
    every image. So a kind is remembered only when its shapes have occurred often.
    """

    def __init__(self, definition: Definition) -> None:
        self._rule, signature = definition.rule, definition.signature
        self._tensors_of, self._settings_of = signature.tensors_of, signature.settings_of
        self._returns_list = signature.returns_list
        self._kinds: dict[Shapes, tuple[_Kind, ...]] = {}
        self._misses: dict[Shapes, int] = {}
        # For a tensor of a new size, checking a guard is faster than checking each property again.
        self._last_plain: tuple[list[Any], bool] = [], False

    def plan(self, call: Call) -> Plan | None:
        """Returns a plan, or None if a mode, a device or a subclass needs the dispatcher."""
        tensors: list[Tensor] = []
        if speed.has_keyless_mode() or not (shapes := shapes_of(self._tensors_of(call), tensors)):
            return None
        try:
            kinds = self._kinds.get(shapes)
        except TypeError:  # a transform wraps a tensor of symbolic sizes
            return None
        if kinds:
            wanted = self._settings_of(call)
            for settings, guards, plan in kinds:
                if all(map(speed.passes, guards, tensors)) and settings == wanted:
                    return plan
        guards, requires_grad = self._last_plain
        # Only a tensor's guard sees the thread's modes, so a call needs one.
        if not (0 < len(tensors) == len(guards) and all(map(speed.passes, guards, tensors))):
            if not (tensors and speed.are_plain_on_cpu(tensors)):
                return None
            requires_grad = speed.autograd_sees(tensors)
            self._last_plain = [speed.guard_for(t, any_size=True) for t in tensors], requires_grad
        if len(self._misses) >= _MOST_SHAPES:
            self._misses = {}
        self._misses[shapes] = misses = self._misses.get(shapes, 0) + 1
        if misses % _PATIENCE:
            return requires_grad, self._allocate_by_rule
        guards = list(map(speed.guard_for, tensors))
        return requires_grad, partial(self._remember, shapes, guards, requires_grad)

    def _allocate_by_rule(self, call: Call) -> Any:
        """Returns the rule's results as the dispatcher would.

        Several results come in a tuple, and a Tensor[] comes as a list.
        """
        out, are_lists = self._rule(*call), self._returns_list
        if len(are_lists) == 1:
            return list(out) if are_lists[0] else out
        if not any(are_lists):
            return tuple(out)
        pairs = zip(out, are_lists, strict=True)
        return tuple(list(result) if is_list else result for result, is_list in pairs)

    def _remember(self, shapes: Shapes, guards: list[Any], requires_grad: bool, call: Call) -> Any:
        with _Watch() as watch:
            out = self._allocate_by_rule(call)
        only_allocates = watch.allocates and not watch.does_more
        plan = requires_grad, _allocator_of(out) if only_allocates else self._allocate_by_rule
        if len(self._kinds) >= _MOST_SHAPES:
            self._kinds = {}
        kind = _Kind(kept_apart(self._settings_of(call)), guards, plan)
        self._kinds[shapes] = (kind, *self._kinds.get(shapes, ())[: _MOST_KINDS - 1])
        return out


def kept_apart(values: Call) -> Call:
    """Returns `values` with each list copied, because the caller could change it later."""
    for value in values:
        if type(value) is list:
            break
    else:
        return values
    return tuple([value[:] if type(value) is list else value for value in values])


def _allocator_of(out: Any) -> Callable[[Call], Any]:
    empty = speed.empty_on_cpu
    layouts = [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in tensors_in(out)]
    if isinstance(out, Tensor):
        ((shape, strides, dtype),) = layouts
        return lambda _: empty(shape, strides, dtype)
    if type(out) is tuple and all(isinstance(result, Tensor) for result in out):
        return lambda _: tuple(starmap(empty, layouts))
    template = without_tensors(out)
    return lambda _: replace_tensors(template, starmap(empty, layouts))
