"""Finds the files of a folder that has one for each operator, so that nothing lists them."""

import importlib
import pkgutil
from types import ModuleType


def import_submodules(package: str) -> list[ModuleType]:
    """In the order of their names. The package's own `__init__.py` may call this."""
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [importlib.import_module(f"{package}.{module.name}") for module in found]
