"""Imports a package that has one module for each operator, so that no list of them is needed."""

import importlib
import pkgutil
from types import ModuleType


def import_submodules(package: str) -> list[ModuleType]:
    """Imports and returns the submodules, sorted by name.

    The package's own `__init__.py` may call this.
    """
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [importlib.import_module(f"{package}.{module.name}") for module in found]
