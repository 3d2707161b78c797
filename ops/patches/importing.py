"""Lets a patch wait for a module that the program may import later.

`run` loads this file before the program starts, so it imports only the standard library.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


def when_imported(undo: ExitStack, name: str, action: Action) -> None:
    """Calls `action(module)` once the module is imported, which may be now. `undo` cancels it."""

    def load(module: ModuleType, execute: Action) -> None:
        execute(module)
        action(module)

    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, watcher := Watcher(name, load))
        undo.callback(sys.meta_path.remove, watcher)


class Watcher:
    """A `sys.meta_path` finder that lets `load(module, execute)` run the code of one module."""

    def __init__(self, name: str, load: Callable[[ModuleType, Action], None]) -> None:
        self._name, self._load = name, load

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := hasattr(finder, "find_spec") and finder.find_spec(fullname, path, target):
                if spec.loader is not None:
                    spec.loader = self._followed(spec.loader)
                return spec
        return None

    def _followed(self, loader: Any) -> Any:
        """Returns a copy of `loader` that calls `load`. The original may serve other modules."""
        followed = copy.copy(loader)

        def exec_module(module: Any) -> None:
            module.__loader__ = module.__spec__.loader = loader
            self._load(module, loader.exec_module)

        followed.exec_module = exec_module
        return followed
