"""Finds torch and torch_npu without importing them, since the import needs an Ascend runtime."""

import importlib.util
import platform
import runpy
from pathlib import Path
from typing import NamedTuple


class Package(NamedTuple):
    folder: Path
    version: str

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])


class Installation(NamedTuple):
    torch: Package
    torch_npu: Package

    def identity(self) -> tuple[str, ...]:
        """Return values that identify these builds of torch and torch_npu, whatever their paths."""
        return platform.machine(), *((each.folder / "version.py").read_text() for each in self)


def find_package(name: str) -> Package | None:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent.resolve()
    return Package(folder, runpy.run_path(str(folder / "version.py"))["__version__"])
