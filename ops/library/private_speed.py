"""The private torch names that serve only speed.

Importing this looks each of them up. If one is missing that fails, and the fast paths are off.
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
passes = _TensorGuards.check  # of a guard and a tensor
_keys_of_tensor = torch._C._dispatch_keys
_keys_of_thread = torch._C._dispatch_tls_local_include_set
_is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_profiling = torch._C._autograd._profiler_enabled
_ = forward_ad._current_level  # read anew at each call


def _keys(*names: str) -> int:
    sets = (torch._C.DispatchKeySet(getattr(torch.DispatchKey, name)) for name in names)
    return int(functools.reduce(torch._C.DispatchKeySet.__or__, sets).raw_repr())


# What reaches the Autograd key from ordinary CPU tensors: no subclass, mode or transform.
PLAIN_CPU = _keys("CPU", "AutogradCPU")
# The second of each is inference mode's.
_PLAIN_TENSOR = (
    _keys("CPU", "AutocastCPU", "AutogradCPU", "ADInplaceOrView"),
    _keys("CPU", "AutocastCPU"),
)
_NO_MODE = _keys("BackendSelect", "ADInplaceOrView"), _keys("BackendSelect")
_TRANSFORM = _keys("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode")
_ONLY_TRANSFORMS = tuple(keys | _TRANSFORM for keys in _NO_MODE)
_AUTOGRAD = torch.DispatchKey.AutogradFunctionality


def are_plain_on_cpu(tensors: Sequence[torch.Tensor]) -> bool:
    """Dense CPU tensors, with no wrapper or lazy negation, and with no key of a mode on."""
    for tensor in tensors:
        if _keys_of_tensor(tensor).raw_repr() not in _PLAIN_TENSOR:
            return False
    return _keys_of_thread().raw_repr() in _NO_MODE and not torch.is_autocast_enabled("cpu")


def autograd_sees(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether one requires a gradient, and we are not in a kernel that runs below autograd."""
    for tensor in tensors:
        if tensor.requires_grad:
            return not _is_excluded(_AUTOGRAD)
    return False


def no_mode_is_on() -> bool:
    """Autocast aside. Transforms and tracers add a key to the thread."""
    return _keys_of_thread().raw_repr() in _NO_MODE and not has_keyless_mode()


def only_transforms_are_on() -> bool:
    """Whether we are in a function that torch.func transforms, and not in a kernel below it."""
    return _keys_of_thread().raw_repr() in _ONLY_TRANSFORMS and not has_keyless_mode()


def has_keyless_mode() -> bool:
    """Whether a mode is on that `guard_for` does not see. It ignores the keys of Python's modes."""
    return (
        _count_dispatch_modes() > 0
        or has_torch_function_unary(None)  # only a mode makes that true
        or _is_profiling()
        or forward_ad._current_level >= 0
    )


def guard_for(tensor: torch.Tensor, any_size: bool = False) -> Any:
    """For `passes`, which tests the type, layout, dtype and `requires_grad`, and the thread's keys.

    With `any_size`, only the rank counts of the layout. The test aborts the process on a tensor
    without sizes, so read its shape first. One guard for several tensors would fail if two are one.
    """
    free = [[None] * tensor.dim()] if any_size else None
    return _TensorGuards(tensor, dynamic_dims_sizes=free, dynamic_dims_strides=free)
