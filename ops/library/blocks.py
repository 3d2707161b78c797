"""Gives large CPU results the memory of earlier ones, which spares their page faults.

The blocks are kept in C++, beneath the storage. So nothing here holds a result or a lock, and a
block comes back only when torch frees it.
"""

from typing import Any

import torch
from torch import Tensor, UntypedStorage

import ascend_ops._C as _C  # type: ignore[import-not-found]
from ascend_ops.library import private
from ascend_ops.library.nested import tensors_in

_SMALLEST, _LARGEST = 4 << 20, 256 << 20
# The releases whose c10::Allocator has the layout in csrc/cpu/bindings/allocator_abi.h.
_KNOWS_THIS_TORCH = torch.__version__ < "2.15.0.dev0"


def reuse_memory(results: Any) -> None:
    """Moves dense results, whose kernel has yet to write all of them, into memory that is kept."""
    for result in (results,) if type(results) is Tensor else tensors_in(results):
        if _SMALLEST <= result.nbytes <= _LARGEST and _KNOWS_THIS_TORCH:
            storage: Any = UntypedStorage(result.nbytes, allocator=_C.result_allocator())
            with private.without_versions():
                result.set_(storage, 0, result.shape, result.stride())


def empty_cache() -> None:
    """Lets go of the memory that is kept from large CPU results: at most 256 MiB."""
    _C.empty_cache()
