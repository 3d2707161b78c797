"""The private torch names that dispatch needs, in one place to check at each torch release."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._functorch.autograd_function import custom_function_call_vmap_helper
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction

KeySet = torch._C.DispatchKeySet
OpOverload = torch._ops.OpOverload
AFTER_AUTOGRAD = torch._C._after_autograd_keyset
below_autograd = torch._C._AutoDispatchBelowAutograd
parse_schema = torch._C.parse_schema
scoped_library = torch.library._scoped_library
unpack_dual = torch._unpack_dual
without_autocast = torch._C._DisableAutocast

# What reaches the Autograd key from ordinary CPU tensors: no subclass, mode or transform.
PLAIN_CPU = (KeySet(torch.DispatchKey.CPU) | KeySet(torch.DispatchKey.AutogradCPU)).raw_repr()


def _keys(*names: str) -> int:
    sets = (KeySet(getattr(torch.DispatchKey, name)) for name in names)
    return int(functools.reduce(KeySet.__or__, sets).raw_repr())


# The second of each is inference mode's.
_PLAIN_TENSOR = (
    _keys("CPU", "AutocastCPU", "AutogradCPU", "ADInplaceOrView"),
    _keys("CPU", "AutocastCPU"),
)
_NO_MODE = _keys("BackendSelect", "ADInplaceOrView"), _keys("BackendSelect")
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


def is_plain(tensor: torch.Tensor) -> bool:
    """On the CPU, dense, and no subclass, wrapper or lazy negation."""
    return (
        type(tensor) in _PLAIN_TYPES and torch._C._dispatch_keys(tensor).raw_repr() in _PLAIN_TENSOR
    )


def no_mode_is_on() -> bool:
    """Dispatch modes, transforms and tracers all add a key to the thread. The others are named."""
    return (
        torch._C._dispatch_tls_local_include_set().raw_repr() in _NO_MODE
        and forward_ad._current_level < 0
        and not torch._C._is_torch_function_mode_enabled()
        and not torch._C._is_any_autocast_enabled()
        and not torch._C._autograd._profiler_enabled()
    )


def never_trace(function: Callable[..., object]) -> None:
    """As torch.compiler.disable, but free at each call and without importing the compiler."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


def schema_of(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


def has_npu_kernel(op: OpOverload) -> bool:
    """Whether torch_npu has one of its own. TorchScript's overloads are not in the dispatcher."""
    name = op.name()
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return torch._C._dispatch_has_kernel(name) and has_kernel(name, "PrivateUse1")


def call_vmap_rule(rule: Callable[..., Any], op: Callable[..., Any], call: Sequence[Any]) -> Any:
    """What `torch.library.register_vmap` does, which refuses keyword-only tensors."""
    interpreter: Any = retrieve_current_functorch_interpreter()
    return custom_function_call_vmap_helper(interpreter, rule, op, *call)


def with_vmap() -> Any:
    """Lets a vmap rule use vmap, which torch turns off around it."""
    return torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.FuncTorchBatched, False)


@contextlib.contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    """torch.func refuses to run under those of checkpointing and `save_on_cpu`."""
    autograd = torch._C._autograd
    stack = []
    while hooks := autograd._top_saved_tensors_default_hooks(True):
        stack.append(hooks)
        autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(stack):
            autograd._push_saved_tensors_default_hooks(*hooks)


_STEALS_REFERENCES = torch.__version__ < "2.12"


def thread_value(key: str) -> Any:
    """A value of this thread, which autograd hands on to the threads that run its backward."""
    return torch._C._get_obj_in_tls(key) if torch._C._is_key_in_tls(key) else None


def set_thread_value(key: str, value: str | None) -> None:
    if _STEALS_REFERENCES:
        # torch 2.10 takes over a reference that it was only lent, and would free a live object.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    torch._C._stash_obj_in_tls(key, value)


__all__ = ["SingleLevelFunction", "enable_single_level_autograd_function"]
