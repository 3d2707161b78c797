"""Applies and undoes the replacements that the operators' files register."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import torch

from ascend_ops.library.private import below_autograd, never_trace, scoped_library
from ascend_ops.patches.patch import Patch
from ascend_ops.patches.torchvision._uncompiled import import_torchvision

Function = TypeVar("Function", bound=Callable[..., Any])

_kernels: list[tuple[str, Callable[..., Any], str]] = []
PATCH = Patch()


def replaces(
    name: str, dispatch_keys: tuple[str, ...] = ("CPU", "PrivateUse1")
) -> Callable[[Function], Function]:
    """Decorates the kernel that the operator ``torchvision::name`` runs while patched."""

    def register(kernel: Function) -> Function:
        _kernels.extend((name, failing_as_theirs(kernel), key) for key in dispatch_keys)
        return kernel

    return register


def failing_as_theirs(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `kernel` to raise RuntimeError for a bad call, as torchvision's callers expect."""

    @functools.wraps(kernel)
    def run(*args: Any) -> Any:
        try:
            return kernel(*args)
        except (IndexError, TypeError, ValueError) as error:
            raise RuntimeError(str(error)) from error

    return never_trace(run)


def patch_torchvision() -> None:
    """Make torchvision run our version of each operator that both have, such as ``nms``.

    The patch applies to CPU and NPU tensors in the whole process, until
    :func:`unpatch_torchvision`. Results are contiguous, as torchvision's are. A second call changes
    nothing.

    It imports torchvision, even one that fails to import by itself because its compiled part was
    built for another torch.
    """
    import_torchvision()
    PATCH.apply()


def unpatch_torchvision() -> None:
    """Undo :func:`patch_torchvision`, if it is applied."""
    PATCH.undo()


@PATCH.step
def _replace_kernels(undo: ExitStack) -> None:
    library = undo.enter_context(scoped_library("torchvision", "IMPL"))
    for name, kernel, dispatch_key in _kernels:
        if not hasattr(torch.ops.torchvision, name):  # only in later torchvision releases
            continue
        library.impl(name, kernel, dispatch_key, allow_override=True)
        if dispatch_key == "CPU" and not has_derivative(name):
            library.impl(name, with_our_derivative(name, kernel), "Autograd")


def with_our_derivative(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        if not torch.compiler.is_exporting():
            return kernel(*args)
        with below_autograd():  # export records torchvision's operator, without a derivative
            return getattr(torch.ops.torchvision, name)(*args)

    return never_trace(run)


def has_derivative(name: str) -> bool:
    """Returns False if the operator needs a derivative and has none.

    Older torchvision releases keep the derivatives in their compiled part.
    """
    op = getattr(torch.ops.torchvision, name).default
    differentiable = hasattr(torch.ops.torchvision, f"_{name}_backward")
    return not differentiable or op.has_kernel_for_dispatch_key(torch.DispatchKey.Autograd)
