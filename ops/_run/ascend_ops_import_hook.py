"""Applies each patch when its library is imported. Until then it imports nothing of ours."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_PATCHES = {
    "mmcv": "patch_mmcv",
    "torch_npu": "patch_complex",
    "torchvision": "patch_torchvision",
    "transformers.modeling_utils": "patch_transformers",  # a tokenizer alone needs no torch
}
# These packages import each other, and a patch must wait until they are fully imported.
_FOUNDATIONS = ("torch", "torch_npu", "ascend_ops")
# Child processes inherit this variable, so that DataLoader workers do not repeat the messages.
_SAID = "ASCEND_OPS_RUN_SAID"


_due: list[str] = []
_unfinished: set[str] = set()


def install() -> None:
    # Load the file by path, since importing it by name would import ascend_ops and torch.
    file = os.path.join(os.path.dirname(__file__), os.pardir, "patches", "importing.py")
    spec: Any = importlib.util.spec_from_file_location("importing", file)
    spec.loader.exec_module(importing := importlib.util.module_from_spec(spec))
    for name in {*_PATCHES, *_FOUNDATIONS}:
        sys.meta_path.insert(0, importing.Watcher(name, functools.partial(_load, name)))
    _apply_after(*sys.modules)  # a .pth file may already have imported a library


def _load(name: str, module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
    if name == "torchvision":  # importing it may fail without this step
        _attempt("ascend_ops.patches.torchvision._uncompiled", "import_torchvision")
    _unfinished.add(name)
    try:
        execute(module)
    finally:
        _unfinished.discard(name)
    _apply_after(name)


def _apply_after(*imported: str) -> None:
    _due.extend(_PATCHES[name] for name in imported if name in _PATCHES)
    while _due and _unfinished.isdisjoint(_FOUNDATIONS):
        patch = _due.pop(0)
        if _attempt("ascend_ops", patch) and patch not in (said := os.getenv(_SAID, "").split()):
            os.environ[_SAID] = " ".join([*said, patch])
            _say(f"applied {patch}()")


def _attempt(module: str, function: str) -> bool:
    """Calls the function and returns whether it succeeded.

    A failure is only reported, since the program may not need that patch.
    """
    try:
        getattr(importlib.import_module(module), function)()
    except Exception as error:
        _say(f"going on without {function}(), which failed: {type(error).__name__}: {error}")
        return False
    return True


def _say(text: str) -> None:
    sys.stderr.write(f"ascend_ops: {text}\n")  # one write, since all ranks share the stream
