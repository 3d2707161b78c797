"""Takes a call on ordinary CPU tensors past the dispatcher, which is most of a tiny call's time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ascend_ops.library import private
from ascend_ops.library.nested import tensors_in
from ascend_ops.library.signature import Call

_CPU = torch.device("cpu")
_REMEMBERED = 64  # kinds of call whose results' layouts an operator keeps


def is_unobserved(tensor: Tensor) -> bool:
    """Whether the dispatcher would do nothing for a view of `tensor` but call its body."""
    return not is_compiling() and private.is_plain(tensor) and private.no_mode_is_on()


class Shortcut:
    """Runs a CPU kernel on results laid out as the rule laid out those of the last such call."""

    def __init__(self, rule: Callable[..., Any], kernel: Callable[..., None]) -> None:
        self._rule, self._kernel = rule, kernel
        self._layouts: dict[Call, tuple[Any, list[Any]]] = {}

    def run(self, call: Call) -> Any:
        """The results, or None if a mode, a device or a derivative needs the dispatcher."""
        kind = []
        for value in call:
            if isinstance(value, Tensor):
                if not private.is_plain(value) or (value.requires_grad and torch.is_grad_enabled()):
                    return None
                kind.append((value.shape, value.stride(), value.dtype))
            else:
                kind.append(tuple(value) if type(value) is list else value)
        if not private.no_mode_is_on():
            return None
        with private.below_autograd():
            out = self._allocate(tuple(kind), call)
            self._kernel(out, *call)
        return out

    def _allocate(self, kind: Call, call: Call) -> Any:
        if known := self._layouts.get(kind):
            form, layouts = known
            tensors = [torch.empty_strided(s, t, dtype=d, device=_CPU) for s, t, d in layouts]
            return tuple(tensors) if form is tuple else tensors[0]
        out = self._rule(*call)
        if len(self._layouts) >= _REMEMBERED:
            self._layouts.clear()
        self._layouts[kind] = type(out), [(t.shape, t.stride(), t.dtype) for t in tensors_in(out)]
        return out


private.never_trace(Shortcut.run)
