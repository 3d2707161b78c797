"""What all patches share: they apply completely or not at all, only once, and can be undone."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import Any

Step = Callable[[ExitStack], None]


class Patch:
    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._undo: ExitStack | None = None

    def step(self, change: Step) -> Step:
        """Registers `change(undo)` as a step. It must push its own reversal onto `undo`."""
        self._steps.append(change)
        return change

    def apply(self) -> None:
        if self._undo is not None:
            return
        # Set this first: under `run`, a step that imports the library calls `apply` again.
        self._undo = ExitStack()
        try:
            with ExitStack() as undo, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                for change in self._steps:
                    change(undo)
                self._undo = undo.pop_all()
        except BaseException:
            self._undo = None
            raise

    def undo(self) -> None:
        undo, self._undo = self._undo, None
        if undo is not None:
            undo.close()


def module_namespaces() -> Iterator[dict[str, Any]]:
    """Yields the globals of every imported module."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            yield object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module


def replace_attribute(undo: ExitStack, owner: object, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
