"""Applies and undoes the replacements that the other files of this package register."""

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
    """Returns a decorator that registers a replacement for `names` in ``mmcv.ops.<file>``.

    A `file` with dots is a module of another library, which the program may import later. A name
    can be a function, a method written as ``Class.method``, or an autograd Function, whose `apply`
    is then replaced. With `wraps`, the replacement gets the original function as its first
    argument.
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

    With ``mmcv-lite``, or an MMCV whose compiled extension does not load, the patch makes
    ``mmcv.ops`` importable. An operator that we lack then raises when it is called. With a compiled
    MMCV, the patch replaces the operators that we have, for CPU and NPU tensors.

    The patch applies to the whole process, including modules that are already imported, until
    :func:`unpatch_mmcv`. Configs, checkpoints and pickles are unchanged. A second call changes
    nothing.
    """
    PATCH.apply()


def unpatch_mmcv() -> None:
    """Undo :func:`patch_mmcv`, if it is active."""
    PATCH.undo()


def _in_place_of(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that calls `ours` in place of `theirs`.

    With a compiled MMCV, it still calls `theirs` on devices other than the CPU and the NPU, and
    while tracing, so that MMCV exports its own ONNX nodes.
    """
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
            # Another release of the library may lack this name, and must still import.
            if theirs is None:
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
    """Replaces `old` by `new` for each pair, in every module and under any imported name."""
    new = {id(old): new for old, new in pairs}
    for names in module_namespaces():
        names.update({name: new[id(old)] for name, old in names.copy().items() if id(old) in new})
