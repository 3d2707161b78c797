"""What the checks do just before each kernel: poison its results, and note that it runs."""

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

# Repeated, this byte is a huge number in every dtype. NaN and -1 can be right answers.
POISON = 0x7B


@contextlib.contextmanager
def before_each_kernel(hook: Callable[[Operator, str, Any, Call], None]) -> Iterator[None]:
    """In all threads, since autograd runs a device's backward in a thread of its own."""
    KERNEL_HOOKS.append(hook)
    try:
        yield
    finally:
        KERNEL_HOOKS.remove(hook)


@contextlib.contextmanager
def recorded_kernels() -> Iterator[list[tuple[Operator, str]]]:
    """Yields a list that gets each operator that runs, with its CPU kernel's or route's name."""
    ran: list[tuple[Operator, str]] = []
    with before_each_kernel(lambda operator, kernel, *_: ran.append((operator, kernel))):
        yield ran


def poisoned_results() -> contextlib.AbstractContextManager[None]:
    """Fills results with poison before their kernel, unless their rule gave them values.

    Otherwise a kernel that writes nothing can pass, on memory that holds an earlier answer.
    """
    left_empty: dict[tuple[Operator, str], list[bool]] = {}  # a rule is slow on meta tensors

    def poison_results(operator: Operator, _: str, out: Any, call: Call) -> None:
        kind = operator, repr(map_tensors(lambda t: (t.shape, t.stride(), t.dtype), call))
        if kind not in left_empty:
            left_empty[kind] = _left_empty(operator, call)
        for result, is_empty in zip(tensors_in(out), left_empty[kind], strict=True):
            if is_empty and result.numel():
                poison(result)

    return before_each_kernel(poison_results)


def poison(tensor: Tensor) -> None:
    """Fills its whole storage."""
    storage = tensor.untyped_storage()
    if tensor.is_cpu:  # unseen by a profiler or a mode
        ctypes.memset(storage.data_ptr(), POISON, storage.nbytes())
    else:
        tensor.new_empty(0, dtype=torch.uint8).set_(storage).fill_(POISON)


class _EmptyStorages(TorchDispatchMode):
    """Collects the storages that `empty` and its kin made, and that nothing has written since."""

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
