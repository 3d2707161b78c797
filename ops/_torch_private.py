"""The private torch names that dispatch needs, in one place to check at each torch release."""

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction

KeySet = torch._C.DispatchKeySet
OpOverload = torch._ops.OpOverload
AFTER_AUTOGRAD = torch._C._after_autograd_keyset  # type: ignore[attr-defined]
below_autograd = torch._C._AutoDispatchBelowAutograd
without_autocast = torch._C._DisableAutocast

# What reaches the Autograd key from ordinary CPU tensors: no subclass, mode or transform.
PLAIN_CPU = (KeySet(torch.DispatchKey.CPU) | KeySet(torch.DispatchKey.AutogradCPU)).raw_repr()

__all__ = [
    "AFTER_AUTOGRAD",
    "PLAIN_CPU",
    "KeySet",
    "OpOverload",
    "SingleLevelFunction",
    "below_autograd",
    "enable_single_level_autograd_function",
    "without_autocast",
]
