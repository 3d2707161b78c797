"""Imports a module once the program has itself imported the optional library that it extends."""

import importlib
import sys

_deferred: list[tuple[str, str]] = []


def import_after(library: str, module: str) -> None:
    _deferred.append((library, module))


def import_due() -> None:
    """Imports each deferred module whose library has been imported.

    This is called for fake tensors and tensor subclasses, because those libraries first run an
    operator on such tensors.
    """
    for library, module in _deferred:
        if library in sys.modules and module not in sys.modules:
            importlib.import_module(module)
