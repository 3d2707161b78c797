"""The private torch names that dispatch needs, in one place to check at each torch release."""

from collections.abc import Callable

import torch
from torch._C._dynamo import eval_frame
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction

KeySet = torch._C.DispatchKeySet
OpOverload = torch._ops.OpOverload
AFTER_AUTOGRAD = torch._C._after_autograd_keyset
below_autograd = torch._C._AutoDispatchBelowAutograd
scoped_library = torch.library._scoped_library
without_autocast = torch._C._DisableAutocast

# What reaches the Autograd key from ordinary CPU tensors: no subclass, mode or transform.
PLAIN_CPU = (KeySet(torch.DispatchKey.CPU) | KeySet(torch.DispatchKey.AutogradCPU)).raw_repr()


def never_trace(function: Callable[..., object]) -> None:
    """As torch.compiler.disable, but free at each call and without importing the compiler."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


__all__ = [
    "AFTER_AUTOGRAD",
    "PLAIN_CPU",
    "KeySet",
    "OpOverload",
    "SingleLevelFunction",
    "below_autograd",
    "enable_single_level_autograd_function",
    "never_trace",
    "scoped_library",
    "without_autocast",
]
