"""Hooks that run before each kernel, to poison its results and to record that it ran."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ascend_ops.library import Operator
from ascend_ops.library.nested import map_tensors, tensors_in
from ascend_ops.library.operator import KERNEL_HOOKS
from ascend_ops.library.signature import Call

# Repeated, this byte is a huge number in every dtype. NaN and -1 could be correct results.
POISON = 0x7B


@contextlib.contextmanager
def before_each_kernel(hook: Callable[[Operator, str, Any, Call], None]) -> Iterator[None]:
    """Calls `hook` before each kernel in any thread, since a device's backward runs in its own."""
    KERNEL_HOOKS.append(hook)
    try:
        yield
    finally:
        KERNEL_HOOKS.remove(hook)


@contextlib.contextmanager
def recorded_kernels() -> Iterator[list[tuple[Operator, str]]]:
    """Yields a list that collects (operator, name of the CPU kernel or route) for each call."""
    ran: list[tuple[Operator, str]] = []
    with before_each_kernel(lambda operator, kernel, *_: ran.append((operator, kernel))):
        yield ran


def poisoned_results() -> contextlib.AbstractContextManager[None]:
    """Fills results with POISON before each kernel runs, unless the shape rule set their values.

    Otherwise a kernel that writes nothing could pass, because the memory holds an earlier result.
    """
    left_empty: dict[tuple[Operator, str], list[bool]] = {}  # cached: rules are slow on meta

    def poison_results(operator: Operator, _: str, out: Any, call: Call) -> None:
        kind = operator, repr(map_tensors(lambda t: (t.shape, t.stride(), t.dtype), call))
        if kind not in left_empty:
            left_empty[kind] = _left_empty(operator, call)
        for result, is_empty in zip(tensors_in(out), left_empty[kind], strict=True):
            if is_empty and result.numel():
                poison(result)

    return before_each_kernel(poison_results)


def poison(tensor: Tensor) -> None:
    """Fills the tensor's whole storage with POISON."""
    storage = tensor.untyped_storage()
    if tensor.is_cpu:  # memset is invisible to profilers and dispatch modes
        ctypes.memset(storage.data_ptr(), POISON, storage.nbytes())
    else:
        tensor.new_empty(0, dtype=torch.uint8).set_(storage).fill_(POISON)


class _EmptyStorages(TorchDispatchMode):
    """Collects the storages that `empty` and its variants created, and that are still unwritten."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: set[torch.UntypedStorage] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **kwargs or {})
        storages = {tensor.untyped_storage() for tensor in tensors_in(results)}
        if "empty" in op.name():
            self.storages |= storages
        elif op._schema.is_mutable:
            self.storages -= storages
        return results


def _left_empty(operator: Operator, call: Call) -> list[bool]:
    def on_meta(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    arguments = map_tensors(on_meta, call)
    with _EmptyStorages() as empty:
        results = operator.rule(*arguments)
    return [result.untyped_storage() in empty.storages for result in tensors_in(results)]
