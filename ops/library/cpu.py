"""The C++ kernels, and which of their vector widths is in use."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ascend_ops._C as _C  # type: ignore[import-not-found]  # registers the kernels
from ascend_ops.library import private

_ERRORS = {kind.__name__: kind for kind in (IndexError, MemoryError, ValueError)}


class _Kernels(private.Builtins):
    """Each raises the type that its error's message names; see csrc/cpu/bindings/errors.h."""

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

# Bytes per vector, for all that this CPU can run. Width 0 stands for the plain-ATen reference.
WIDTHS = {"reference": 0} | {
    name: size
    for name, size in ((_BASELINE, _NARROWEST), ("avx2", 32), ("avx512", 64))
    if kernels.runs_width(size)
}

width = max(WIDTHS.values())


def kernel_name() -> str:
    return next(name for name, size in WIDTHS.items() if size == width)


def run_interruptibly(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """For a kernel that runs signal handlers: raises what they did, such as KeyboardInterrupt."""
    try:
        return kernel(width or _NARROWEST, *arguments)  # ONNX's suppression has no reference
    except RuntimeError as error:
        failure = error
    _C.raise_interruption()
    raise failure


@contextmanager
def use_cpu_kernel(name: str) -> Iterator[None]:
    """Run CPU tensors, in all threads, through another of `CPU_KERNELS` than the widest."""
    global width
    if name not in WIDTHS:
        raise ValueError(f"use_cpu_kernel: name must be one of {list(WIDTHS)}, got {name!r}")
    previous, width = width, WIDTHS[name]
    try:
        yield
    finally:
        width = previous
