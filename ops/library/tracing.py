"""Lets `torch.fx.symbolic_trace` record a public function as one node.

Its proxies do not say whether they are tensors, lists or numbers, so they cannot be checked.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.fx import Proxy


def has_proxy(*values: Any) -> bool:
    for value in values:
        kind = type(value)
        if kind is Tensor or kind is int or kind is float or value is None or kind is bool:
            continue  # most are, and isinstance is slow to say no
        if has_proxy(*value) if kind is tuple or kind is list else isinstance(value, Proxy):
            return True
    return False


def fx_node(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Records the call in the FX graph, and returns its proxy."""
    return Proxy.__torch_function__(function, (), args, kwargs)
