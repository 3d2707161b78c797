"""Variants: the separate programs that Triton compiles from one kernel.

Triton compiles one for each set of dtypes and constants. A compiler can get one right and the next
wrong, so `tune` checks each variant separately.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from ascend_ops.library.routes import Declined

_allowed: ContextVar[Collection[str] | None] = ContextVar("allowed variants", default=None)
# Each listener is called with every variant that is launched, in any thread.
LISTENERS: list[Callable[[str], None]] = []


@contextlib.contextmanager
def only(allowed: Collection[str] | None) -> Iterator[None]:
    """In this block, any other variant makes the call fall back to the next route.

    None allows all variants.
    """
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def before_launch(kernel: Any, args: Sequence[Any], constants: Mapping[str, Any]) -> None:
    """Checks and reports a variant. Call it before compiling, which can crash the process."""
    allowed = _allowed.get()
    if allowed is None and not LISTENERS:
        return
    # `bind` is Triton's own function from arguments to the specialization that it compiles.
    *_, bind = kernel.device_caches[args[0].device.index]
    _, specialization, options = bind(*args, **constants)
    variant = _name(kernel.__name__, f"{kernel.cache_key}{specialization}{options}")
    if allowed is not None and variant not in allowed:
        raise Declined(f"`tune` has not proven {variant}")
    for listener in LISTENERS:
        listener(variant)


@functools.cache
def _name(kernel: str, key: str) -> str:
    return f"{kernel}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
