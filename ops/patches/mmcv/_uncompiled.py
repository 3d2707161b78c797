"""Imports `mmcv.ops` when MMCV's compiled extension is missing or does not load."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.machinery import BuiltinImporter, ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

_COMPILED_PART = "mmcv._ext"


class _StandIn(ModuleType):
    """A fake extension with every name, since files of mmcv.ops check for theirs on import."""

    def __init__(self) -> None:
        super().__init__(_COMPILED_PART)
        # MMEngine looks for a loader before it sets the learning rates of deformable layers.
        self.__spec__ = ModuleSpec(_COMPILED_PART, BuiltinImporter())
        self.get_compiler_version = self.get_compiling_cuda_version = lambda: "not available"

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*_: Any, **__: Any) -> NoReturn:
            reason = "ascend_ops.patch_mmcv() does not supply it"
            if not isinstance(sys.modules.get(_COMPILED_PART), _StandIn):
                reason = "ascend_ops.patch_mmcv() has been undone"
            raise NotImplementedError(f"MMCV's {name} needs MMCV's compiled part, and {reason}")

        return refuse


def is_compiled() -> bool:
    return not isinstance(sys.modules[_COMPILED_PART], _StandIn)


def import_operators(undo: ExitStack) -> None:
    try:
        version = importlib.import_module("mmcv").__version__
    except ModuleNotFoundError as error:
        if error.name != "mmcv":
            raise
        raise ModuleNotFoundError(
            "patch_mmcv: MMCV is not installed; `pip install mmcv-lite` is enough", name="mmcv"
        ) from None
    if version.startswith(("0.", "1.")):
        raise ImportError(f"patch_mmcv: MMCV must be release 2.0 or later, got {version}")
    try:
        importlib.import_module(_COMPILED_PART)
    except ImportError:
        sys.modules[_COMPILED_PART] = _StandIn()
        undo.callback(sys.modules.pop, _COMPILED_PART, None)
    if "mmcv.ops" not in sys.modules:
        earlier = [module for name, module in list(sys.modules.items()) if name.startswith("mm")]
        importlib.import_module("mmcv.ops")
        if not is_compiled():
            for module in earlier:
                _repeat_failed_imports(module)


def _repeat_failed_imports(module: ModuleType) -> None:
    """Repeats the imports from mmcv.ops that `module` caught and replaced with placeholders."""
    try:
        source = inspect.getsource(module)
    except (OSError, TypeError):
        return
    if "from mmcv.ops" not in source:
        return
    attempts = [node for node in ast.parse(source).body if isinstance(node, ast.Try)]
    for node in (node for attempt in attempts for node in attempt.body):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("mmcv.ops"):
            for alias in node.names:
                with suppress(ImportError, AttributeError):  # a name from a later release
                    value = getattr(importlib.import_module(str(node.module)), alias.name)
                    setattr(module, alias.asname or alias.name, value)
