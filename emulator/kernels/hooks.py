"""The emulator's changes to Triton-Ascend, which imports them by way of TRITON_CACHE_MANAGER."""

import ctypes
import os
from collections.abc import Iterator
from typing import Any

import torch
from triton import knobs
from triton.backends.ascend import compiler
from triton.backends.ascend.driver import NPULauncher
from triton.runtime.cache import FileCacheManager

__all__ = ["FileCacheManager"]

_runtime = ctypes.CDLL("libascendcl.so")
_runtime.AscendEmulatorLaunchFailure.restype = ctypes.c_char_p
_launch = NPULauncher.__call__
_parse_options = compiler.AscendBackend.parse_options
_compile = compiler._run_vendor_npubin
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
    """Tells the runtime the bounds of each tensor's storage, and launches the kernel.

    A pointer alone gives no useful bounds, because torch_npu puts many tensors in one allocation.
    """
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
        ctypes.c_int64(launcher.metadata.required_ub_bits // 8),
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
    """Stops the compiler from splitting a 950 kernel into concurrent cube and vector halves."""
    options = _parse_options(backend, given)
    object.__setattr__(options, "enable_dynamic_cv_pipeline", False)  # The class is frozen.
    return options


def _compile_in_its_folder(command: list[str], *arguments: Any, **options: Any) -> Any:
    """Runs the compiler in the kernel's folder, because it writes a buffer-usage report there."""
    # A kernel is one function, so threads would only add to the work.
    command = ["env", "-C", os.path.dirname(command[1]), *command, "--mlir-disable-threading"]
    return _compile(command, *arguments, **options)


NPULauncher.__call__ = _launch_with_bounds
compiler.AscendBackend.parse_options = _options_in_one_piece
compiler._run_vendor_npubin = _compile_in_its_folder
# The emulator does the printing. With device_print on, the launcher would need CANN's headers.
type(knobs.ascend).device_print = property(lambda _: False, lambda *_: None)
