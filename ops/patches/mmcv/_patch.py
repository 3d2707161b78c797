"""Puts in force what the families' files register, and takes it back."""

import functools
import importlib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from ascend_ops.patches.mmcv._uncompiled import import_operators, is_compiled
from ascend_ops.patches.patch import Patch

Function = TypeVar("Function", bound=Callable[..., Any])

PATCH = Patch()
PATCH.step(import_operators)
_replacements: list[tuple[str, tuple[str, ...], Callable[..., Any], bool]] = []


def replaces(file: str, *names: str, wraps: bool = False) -> Callable[[Function], Function]:
    """Decorates what runs in place of these names of ``mmcv.ops.file``.

    A name is a function's, or that of an autograd Function, whose `apply` is meant. With `wraps`,
    MMCV's function comes as the first argument.
    """

    def register(ours: Function) -> Function:
        _replacements.append((f"mmcv.ops.{file}", names, ours, wraps))
        return ours

    return register


def replaced_files() -> set[str]:
    return {file for file, *_ in _replacements}


def patch_mmcv() -> None:
    """Make MMCV 2, and so MMDetection and MMRotate, run our operators.

    With ``mmcv-lite``, or an MMCV whose compiled part does not load, this makes ``mmcv.ops``
    importable, and an operator that we lack raises when it is called. Beside a compiled MMCV it
    takes over the operators that we have, for CPU and NPU tensors.

    It holds in the whole process, also for what is already imported, until :func:`unpatch_mmcv`.
    Configs, checkpoints and pickles are unchanged. A second call changes nothing.
    """
    PATCH.apply()


def unpatch_mmcv() -> None:
    """Undo :func:`patch_mmcv`, if it is in force."""
    PATCH.undo()


def in_place_of(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """`ours`, but a compiled MMCV keeps other devices, and its own ONNX nodes in a trace."""
    compiled = is_compiled()

    @functools.wraps(theirs)
    def run(*args: Any, **kwargs: Any) -> Any:
        if compiled:
            tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
            if torch.jit.is_tracing() or any(t.device.type not in ("cpu", "npu") for t in tensors):
                return theirs(*args, **kwargs)
        return ours(*args, **kwargs)

    return run


@PATCH.step
def _replace_functions(undo: ExitStack) -> None:
    pairs = []
    for file, names, ours, wraps in _replacements:
        home = importlib.import_module(file)
        for name in names:
            theirs = getattr(home, name)
            if isinstance(theirs, type):
                _replace_apply(undo, theirs, ours)
                continue
            run = in_place_of(theirs, functools.partial(ours, theirs) if wraps else ours)
            run.__module__, run.__name__, run.__qualname__ = file, name, name  # for pickle
            pairs.append((theirs, run))
    undo.callback(_rebind, [(new, old) for old, new in pairs])
    _rebind(pairs)


def _replace_apply(undo: ExitStack, owner: Any, ours: Callable[..., Any]) -> None:
    run = in_place_of(owner.apply, ours)

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        # A subclass has a forward of its own.
        return (run if cls is owner else super(owner, cls).apply)(*args, **kwargs)

    owner.apply = classmethod(apply)
    undo.callback(delattr, owner, "apply")


def _rebind(pairs: list[tuple[Any, Any]]) -> None:
    """Replaces each first by its second in every module, under whatever name it was imported."""
    new = {id(old): new for old, new in pairs}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # which wakes no lazy module
            names.update(
                {name: new[id(old)] for name, old in names.copy().items() if id(old) in new}
            )
