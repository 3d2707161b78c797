"""The emulator's two changes to Triton-Ascend.

The first tells the runtime what the launcher does not pass on: the tensors behind pointers.

torch_npu carves many tensors from one allocation, so a pointer alone gives no useful bounds. The
second keeps a kernel for the 950 in one piece, which would else become a cube half and a vector
half that wait for each other.

Triton imports this module because ``ascend-emulate`` names its class in TRITON_CACHE_MANAGER.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import torch
from triton.backends.ascend.compiler import AscendBackend
from triton.backends.ascend.driver import NPULauncher
from triton.runtime.cache import FileCacheManager

__all__ = ["FileCacheManager"]

_runtime = ctypes.CDLL("libascendcl.so")
_runtime.AscendEmulatorLaunchFailure.restype = ctypes.c_char_p
_launch, _parse_options = NPULauncher.__call__, AscendBackend.parse_options
# The launcher takes the grid, the stream, the function and four more before the kernel's arguments.
_FUNCTION, _ARGUMENTS = 4, 9


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from _tensors(each)
    elif hasattr(value, "base"):  # a descriptor, or a tensor seen as another dtype
        yield from _tensors(value.base)


def _launch_with_bounds(launcher: Any, *arguments: Any, **options: Any) -> None:
    names = (
        [launcher.src.fn.arg_names[index] for index in launcher.signature]
        if hasattr(launcher.src, "fn")
        else []
    )
    storages = [
        (f"the storage of {name}".encode(), tensor.untyped_storage())
        for name, value in zip(names, arguments[_ARGUMENTS:], strict=False)
        for tensor in _tensors(value)
    ]
    count, function = len(storages), ctypes.c_void_p(arguments[_FUNCTION])
    _runtime.AscendEmulatorDescribeLaunch(
        ctypes.byref(function),
        f', "buffer": {launcher.metadata.required_ub_bits // 8}'.encode(),
        ctypes.c_size_t(count),
        (ctypes.c_char_p * count)(*(name for name, _ in storages)),
        (ctypes.c_int64 * count)(*(storage.data_ptr() for _, storage in storages)),
        (ctypes.c_int64 * count)(*(storage.nbytes() for _, storage in storages)),
    )
    before, after = arguments[:_FUNCTION], arguments[_FUNCTION + 1 :]
    _launch(launcher, *before, function.value, *after, **options)
    if failure := _runtime.AscendEmulatorLaunchFailure():
        raise RuntimeError(failure.decode())


def _options_in_one_piece(backend: Any, given: dict[str, Any]) -> Any:
    options = _parse_options(backend, given)
    object.__setattr__(options, "enable_dynamic_cv_pipeline", False)  # The class is frozen.
    return options


NPULauncher.__call__, AscendBackend.parse_options = _launch_with_bounds, _options_in_one_piece
