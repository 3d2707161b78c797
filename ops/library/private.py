"""The private torch names that dispatch needs, in one place to check at each torch release.

The names that are needed only for speed are in private_speed.py.
"""

import contextlib
import ctypes
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction
from torch.utils._pytree import _register_namedtuple

Function = TypeVar("Function", bound=Callable[..., Any])

KeySet = torch._C.DispatchKeySet
OpOverload = torch._ops.OpOverload
AFTER_AUTOGRAD = torch._C._after_autograd_keyset
below_autograd = torch._C._AutoDispatchBelowAutograd
parse_schema = torch._C.parse_schema
register_namedtuple = _register_namedtuple
scoped_library = torch.library._scoped_library
unpack_dual = torch._unpack_dual
without_autocast = torch._C._DisableAutocast
# Both take a tensor and a vmap level. wrap_batched takes the batch dimension between the two.
unwrap_batched = torch._C._functorch._unwrap_batched
wrap_batched = torch._C._functorch._add_batch_dim
any_transform_is_on = torch._C._are_functorch_transforms_active
transform_level = torch._C._functorch.maybe_current_level  # the innermost one's, or None
_set_excluded = torch._C._SetExcludeDispatchKeyGuard


def never_trace(function: Function) -> Function:
    """Works like torch.compiler.disable, but avoids its cost per call and its import if it can."""
    try:
        frames = importlib.import_module("torch._C._dynamo.eval_frame")
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(function.__code__, skip)
    except (ImportError, AttributeError):
        return cast(Function, torch.compiler.disable(function))
    return function


def schema_of(op: OpOverload) -> torch.FunctionSchema:
    return op._schema


class Builtins:
    """The operators of a namespace, without the Python wrapper of `torch.ops` where possible."""

    def __init__(self, namespace: str) -> None:
        self._packets = getattr(torch.ops, namespace)

    def __getattr__(self, name: str) -> Any:
        op = getattr(self._packets, name).default
        return vars(self).setdefault(name, getattr(op, "_op", op))


def script_function(name: str, graph: torch.Graph) -> Any:
    """Returns `graph` as a function with a qualified name, which a saved trace needs to find it."""
    return torch._C._create_function_from_graph(f"__torch__.{name}", graph)


def override_fake(
    library: torch.library.Library, name: str, fake: Callable[..., Any]
) -> Callable[[], None]:
    """Replaces a fake kernel. Returns a function that restores the old one.

    `register_fake` cannot, because it accepts only the module that a C++ operator names.
    """
    holder = torch._library.simple_registry.singleton.find(name).fake_impl
    return holder.register(fake, fake.__module__, lib=library, allow_override=True).destroy


def has_npu_kernel(op: OpOverload) -> bool:
    """Returns whether torch_npu has a kernel for `op`.

    TorchScript's overloads are not in the dispatcher, so they have none.
    """
    try:
        return op.has_kernel_for_dispatch_key(torch.DispatchKey.PrivateUse1)
    except RuntimeError:
        return False


def older_vmap_level(tensors: Sequence[torch.Tensor]) -> tuple[int, int]:
    """Returns the innermost level of the legacy vmap among `tensors`, and its batch size.

    `is_grads_batched` uses the legacy vmap.
    """
    batched = list(filter(torch._C._functorch.is_legacy_batchedtensor, tensors))
    # A tensor without the level is expanded to the size given.
    sizes = ((n, len(without_older_vmap(t, n, 0))) for n in range(63, -1, -1) for t in batched)
    return next((level, size) for level, size in sizes if size)


def without_older_vmap(tensor: torch.Tensor, level: int, size: int) -> torch.Tensor:
    return torch._remove_batch_dim(tensor, level, size, 0)


def with_older_vmap(tensor: torch.Tensor, level: int) -> torch.Tensor:
    return torch._add_batch_dim(tensor, 0, level)


def with_vmap() -> Any:
    """Turns vmap on inside a vmap rule, where it is normally off."""
    return _set_excluded(torch.DispatchKey.FuncTorchBatched, False)


def without_vmap() -> Any:
    """Inside the innermost vmap's kernel, passes calls on to the outer transforms."""
    return _set_excluded(torch.DispatchKey.FuncTorchBatched, True)


def without_versions() -> Any:
    """Stops in-place writes from increasing a tensor's version counter."""
    return _set_excluded(torch.DispatchKey.ADInplaceOrView, True)


@contextlib.contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    """Suspends saved-tensor hooks, because torch.func refuses to run under them.

    Checkpointing and `save_on_cpu` install such hooks.
    """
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
    """Returns a thread-local value. Autograd passes such values on to its backward threads."""
    return torch._C._get_obj_in_tls(key) if torch._C._is_key_in_tls(key) else None


def set_thread_value(key: str, value: str | None) -> None:
    if _STEALS_REFERENCES:
        # torch 2.10 steals a borrowed reference, and would later free a live object.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    torch._C._stash_obj_in_tls(key, value)


__all__ = ["SingleLevelFunction", "enable_single_level_autograd_function"]
