"""Defines schemas and kernels in torch's dispatcher."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library.private import OpOverload, never_trace, parse_schema

# The names of the operators that `define_view` made.
VIEWS: list[str] = []


@functools.cache
def library_of(namespace: str) -> torch.library.Library:
    """Returns a namespace's library. It is cached, because freeing it unregisters its operators."""
    return torch.library.Library(namespace, "FRAGMENT")


def define(schema: str) -> OpOverload:
    """Defines an operator and returns its overload.

    Saved programs hold the schema, so a schema may change only by gaining arguments with defaults.
    """
    parsed = parse_schema(schema)
    namespace, _, name = parsed.name.rpartition("::")
    if not namespace:
        raise ValueError(f"{name}: schema must begin with a namespace, as in 'mine::{schema}'")
    library_of(namespace).define(schema.partition("::")[2], tags=[torch.Tag.pt2_compliant_tag])
    return getattr(getattr(getattr(torch.ops, namespace), name), parsed.overload_name or "default")


def implement(
    op: OpOverload, kernel: Callable[..., Any], dispatch_key: str, with_keyset: bool = False
) -> None:
    kernel = never_trace(kernel)  # otherwise Dynamo would trace it after a graph break
    library_of(op.namespace).impl(op, kernel, dispatch_key, with_keyset=with_keyset)


def define_view(schema: str, body: Callable[..., Tensor]) -> OpOverload:
    """Defines an operator that may alias its input.

    `body` consists of ATen calls, so every mode already supports it.
    """
    op = define(schema)
    # Functionalization and vmap refuse an aliasing custom operator unless told to decompose it.
    for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", "Functionalize"):
        implement(op, body, key)
    VIEWS.append(op.name())
    return op
