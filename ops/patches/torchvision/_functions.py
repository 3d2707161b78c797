"""Replaces functions that torchvision writes in Python, where the dispatcher never sees them."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS
from ascend_ops.patches.patch import module_namespaces

Function = Callable[..., Any]


def export_test() -> Callable[[], bool]:
    """Returns an `is_exporting` function that is correct under torch.compile.

    When torch.compile traces torch 2.10's own function, it always returns True. This call imports
    dynamo.
    """
    return torch.compiler.assume_constant_result(lambda: torch.compiler.is_exporting())


def replace_function(undo: ExitStack, original: Function, ours: Function) -> None:
    """Replaces `original` in every module that imported it by name.

    TorchScript still compiles the original.
    """
    functools.update_wrapper(ours, original)
    vars(ours)["__prepare_scriptable__"] = lambda: original
    _rebind(original, ours)
    undo.callback(_rebind, ours, original)


def _rebind(old: Function, new: Function) -> None:
    """Rebinds only the function's own name, since a program may keep an alias on purpose."""
    for names in module_namespaces():
        if names.get(old.__name__) is old:
            names[old.__name__] = new


def are_ours(*tensors: Any) -> bool:
    """Returns whether our kernels accept these float tensors, and torch.jit is not tracing."""
    return not torch.jit.is_tracing() and all(
        isinstance(tensor, Tensor)
        and tensor.dtype in FLOATS
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and tensor.device == tensors[0].device
        and (tensor.is_cpu or (tensor.device.type == "npu" and tensor.dtype is not torch.float64))
        for tensor in tensors
    )
