"""The private torch names that are needed only for speed.

Importing this module looks up each name. If one is missing, the import fails and the fast paths are
turned off.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo import guards
from torch.autograd import forward_ad
from torch.overrides import has_torch_function_unary

empty_on_cpu = guards._empty_strided_cpu  # type: ignore[attr-defined]  # half of torch.empty's time
_TensorGuards: Any = guards.TensorGuards
passes = _TensorGuards.check  # takes a guard and a tensor
# The first leaves the innermost torch.func transform, and returns what the second takes.
leave_transform = torch._C._functorch.pop_dynamic_layer_stack
resume_transform = torch._C._functorch.push_dynamic_layer_stack
_keys_of_tensor = torch._C._dispatch_keys
_keys_of_thread = torch._C._dispatch_tls_local_include_set
_is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_profiling = torch._C._autograd._profiler_enabled
_ = forward_ad._current_level  # only checks that the name exists; each call reads it again


def _keys(*names: str) -> int:
    sets = (torch._C.DispatchKeySet(getattr(torch.DispatchKey, name)) for name in names)
    return int(functools.reduce(torch._C.DispatchKeySet.__or__, sets).raw_repr())


# The keys that reach Autograd from ordinary CPU tensors, with no subclass, mode or transform.
PLAIN_CPU = _keys("CPU", "AutogradCPU")
# In each pair below, the second key set is the one under inference mode.
_PLAIN_TENSOR = (
    _keys("CPU", "AutocastCPU", "AutogradCPU", "ADInplaceOrView"),
    _keys("CPU", "AutocastCPU"),
)
_NO_MODE = _keys("BackendSelect", "ADInplaceOrView"), _keys("BackendSelect")
_TRANSFORM = _keys("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode")
_ONLY_TRANSFORMS = tuple(keys | _TRANSFORM for keys in _NO_MODE)
_AUTOGRAD = torch.DispatchKey.AutogradFunctionality


def are_plain_on_cpu(tensors: Sequence[torch.Tensor]) -> bool:
    """Returns whether all are dense CPU tensors without a wrapper or lazy negation.

    It is also false while a mode's dispatch key or autocast is on.
    """
    for tensor in tensors:
        if _keys_of_tensor(tensor).raw_repr() not in _PLAIN_TENSOR:
            return False
    return _keys_of_thread().raw_repr() in _NO_MODE and not torch.is_autocast_enabled("cpu")


def autograd_sees(tensors: Sequence[torch.Tensor]) -> bool:
    """Returns whether a tensor requires a gradient, and the caller is not below autograd."""
    for tensor in tensors:
        if tensor.requires_grad:
            return not _is_excluded(_AUTOGRAD)
    return False


def no_mode_is_on() -> bool:
    """Returns whether no mode is on, ignoring autocast.

    Transforms and tracers count as modes, since they add a dispatch key to the thread.
    """
    return _keys_of_thread().raw_repr() in _NO_MODE and not has_keyless_mode()


def only_transforms_are_on() -> bool:
    """Returns whether the caller is under a torch.func transform, and not in a kernel below it."""
    return _keys_of_thread().raw_repr() in _ONLY_TRANSFORMS and not has_keyless_mode()


def has_keyless_mode() -> bool:
    """Returns whether a mode is on that a guard misses. Guards ignore the keys of Python modes."""
    return (
        _count_dispatch_modes() > 0
        or has_torch_function_unary(None)  # only a mode makes that true
        or _is_profiling()
        or forward_ad._current_level >= 0
    )


def guard_for(tensor: torch.Tensor, any_size: bool = False) -> Any:
    """Returns a guard for `passes`, which compares another tensor with `tensor`.

    The guard checks the type, layout, dtype, `requires_grad` and the thread's dispatch keys. With
    `any_size`, it checks the rank instead of the sizes and strides. The check aborts the process on
    a tensor without sizes, so read the shape first. Each tensor needs its own guard, because a
    shared guard fails if the same tensor is passed twice.
    """
    free = [[None] * tensor.dim()] if any_size else None
    return _TensorGuards(tensor, dynamic_dims_sizes=free, dynamic_dims_strides=free)
