"""Lets `torch.fx.symbolic_trace` record a public function whole.

Its proxies do not say whether they are tensors, lists or numbers, so they cannot be checked.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import Proxy


def has_proxy(*values: Any) -> bool:
    for value in values:
        if isinstance(value, Proxy) or (type(value) in (list, tuple) and has_proxy(*value)):
            return True
    return False


def fx_node(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A proxy for the call."""
    return Proxy.__torch_function__(function, (), args, kwargs)
