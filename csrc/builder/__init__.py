"""Builds C++ against the installed torch and torch_npu, and caches it.

The aclnn launcher and the emulator both use this package. It imports neither of them, nor torch.
"""

from ascend_builder.cache import cache_folder, cached
from ascend_builder.compiler import BuildError, Compiler, run
from ascend_builder.packages import Installation, Package, find_package
from ascend_builder.sources import Source, read_sources

__all__ = [
    "BuildError",
    "Compiler",
    "Installation",
    "Package",
    "Source",
    "cache_folder",
    "cached",
    "find_package",
    "read_sources",
    "run",
]
