"""The C++ kernels, and which of their vector widths is in use."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ascend_ops._C as _C  # type: ignore[import-not-found]  # registers the kernels
from ascend_ops.library import private

_ERRORS = {kind.__name__: kind for kind in (IndexError, MemoryError, ValueError)}


class _Kernels(private.Builtins):
    """The C++ kernels. Each raises the exception type that its error message names.

    See csrc/cpu/bindings/errors.h.
    """

    def __getattr__(self, name: str) -> Any:
        builtin = super().__getattr__(name)

        def kernel(*args: Any, **kwargs: Any) -> Any:
            try:
                return builtin(*args, **kwargs)
            except RuntimeError as error:
                kind, _, message = str(error).partition(": ")
                if kind not in _ERRORS:
                    raise
                raise _ERRORS[kind](message) from None

        setattr(self, name, kernel)
        return kernel


kernels = _Kernels("ascend_ops_cpu")

_NARROWEST = 16
_BASELINE = {"x86_64": "sse2", "aarch64": "neon", "arm64": "neon"}.get(platform.machine(), "simd")

# Bytes per vector, for each kernel that this CPU can run. Width 0 means the plain-ATen reference.
WIDTHS = {"reference": 0} | {
    name: size
    for name, size in ((_BASELINE, _NARROWEST), ("avx2", 32), ("avx512", 64))
    if kernels.runs_width(size)
}

width = max(WIDTHS.values())


def kernel_name() -> str:
    return next(name for name, size in WIDTHS.items() if size == width)


def run_interruptibly(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a kernel that calls signal handlers, and raises their error, like KeyboardInterrupt."""
    try:
        return kernel(width or _NARROWEST, *arguments)  # ONNX's suppression has no reference
    except RuntimeError as error:
        failure = error
    _C.raise_interruption()
    raise failure


@contextmanager
def use_cpu_kernel(name: str) -> Iterator[None]:
    """Selects one of `CPU_KERNELS` by name for all threads, instead of the widest one."""
    global width
    if name not in WIDTHS:
        raise ValueError(f"use_cpu_kernel: name must be one of {list(WIDTHS)}, got {name!r}")
    previous, width = width, WIDTHS[name]
    try:
        yield
    finally:
        width = previous
