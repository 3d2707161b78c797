"""Puts in force what the families' files register, and takes it back."""

import functools
import importlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor

from ascend_ops.patches.importing import when_imported
from ascend_ops.patches.mmcv._uncompiled import import_operators, is_compiled
from ascend_ops.patches.patch import Patch, module_namespaces, replace_attribute

Function = TypeVar("Function", bound=Callable[..., Any])

PATCH = Patch()
PATCH.step(import_operators)
_replacements: defaultdict[str, list[tuple[str, Callable[..., Any], bool]]] = defaultdict(list)


def replaces(file: str, *names: str, wraps: bool = False) -> Callable[[Function], Function]:
    """Decorates what runs in place of these names of ``mmcv.ops.file``.

    A `file` with dots is another library's module, which the program may import later. A name is a
    function's, a method's as ``Class.method``, or that of an autograd Function, whose `apply` is
    meant. With `wraps`, the library's own function comes as the first argument.
    """

    def register(ours: Function) -> Function:
        module = file if "." in file else f"mmcv.ops.{file}"
        _replacements[module] += [(name, ours, wraps) for name in names]
        return ours

    return register


def replaced_files() -> set[str]:
    return set(_replacements)


def patch_mmcv() -> None:
    """Make MMCV 2, and so MMDetection, MMRotate and MMDetection3D, run our operators.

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


def _in_place_of(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """`ours`, but a compiled MMCV keeps other devices, and its own ONNX nodes in a trace."""
    compiled = is_compiled()

    @functools.wraps(theirs)
    def run(*args: Any, **kwargs: Any) -> Any:
        if compiled:
            # A sparse tensor holds its values as `features`.
            values = (getattr(value, "features", value) for value in (*args, *kwargs.values()))
            tensors = [value for value in values if isinstance(value, Tensor)]
            if torch.jit.is_tracing() or any(t.device.type not in ("cpu", "npu") for t in tensors):
                return theirs(*args, **kwargs)
        return ours(*args, **kwargs)

    return run


@PATCH.step
def _replace_functions(undo: ExitStack) -> None:
    later = undo.enter_context(ExitStack())
    own = [file for file in _replacements if file.startswith("mmcv.")]
    _replace_in(later, *map(importlib.import_module, own))
    for file in _replacements.keys() - own:
        when_imported(undo, file, functools.partial(_replace_in, later))


def _replace_in(undo: ExitStack, *homes: ModuleType) -> None:
    pairs = []
    for home in homes:
        for path, ours, wraps in _replacements[home.__name__]:
            class_name, _, name = path.rpartition(".")
            owner = getattr(home, class_name, None) if class_name else home
            theirs = getattr(owner, name, None)
            if theirs is None:  # another release of that library must still import
                continue
            if isinstance(theirs, type):
                _replace_apply(undo, theirs, ours)
                continue
            run = _in_place_of(theirs, functools.partial(ours, theirs) if wraps else ours)
            run.__module__, run.__name__, run.__qualname__ = home.__name__, name, path  # for pickle
            if class_name:
                replace_attribute(undo, owner, name, run)
            else:
                pairs.append((theirs, run))
    if pairs:
        undo.callback(_rebind, [(new, old) for old, new in pairs])
        _rebind(pairs)


def _replace_apply(undo: ExitStack, owner: Any, ours: Callable[..., Any]) -> None:
    run = _in_place_of(owner.apply, ours)

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        # A subclass has a forward of its own.
        return (run if cls is owner else super(owner, cls).apply)(*args, **kwargs)

    owner.apply = classmethod(apply)
    undo.callback(delattr, owner, "apply")


def _rebind(pairs: list[tuple[Any, Any]]) -> None:
    """Replaces each first by its second in every module, under whatever name it was imported."""
    new = {id(old): new for old, new in pairs}
    for names in module_namespaces():
        names.update({name: new[id(old)] for name, old in names.copy().items() if id(old) in new})
