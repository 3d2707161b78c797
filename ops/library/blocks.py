"""Reuses the memory of earlier results for large CPU results, which avoids page faults.

The memory blocks are cached in C++, below the storage. So this module holds no result and no lock,
and a block returns to the cache only when torch frees it.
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
    """Moves large dense results into cached memory. The kernel must then write every element."""
    for result in (results,) if type(results) is Tensor else tensors_in(results):
        if _SMALLEST <= result.nbytes <= _LARGEST and _KNOWS_THIS_TORCH:
            storage: Any = UntypedStorage(result.nbytes, allocator=_C.result_allocator())
            with private.without_versions():
                result.set_(storage, 0, result.shape, result.stride())


def empty_cache() -> None:
    """Frees the memory that is cached from large CPU results, which is at most 256 MiB."""
    _C.empty_cache()
