"""Registers an operator with torch's dispatcher: schema, shape rule and a kernel per device."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ascend_ops import _cpu
from ascend_ops._bridges import load_bridges
from ascend_ops._torch_private import OpOverload, never_trace, without_autocast

LIBRARY = torch.library.Library("ascend_ops", "DEF")

Kernel = TypeVar("Kernel", bound=Callable[..., None])


def define(schema: str) -> OpOverload:
    """Saved programs hold the schema, so it can only grow by arguments with defaults."""
    name = LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    return getattr(torch.ops.ascend_ops, name).default


def implement(
    op: OpOverload, kernel: Callable[..., Any], dispatch_key: str, with_keyset: bool = False
) -> None:
    never_trace(kernel)  # or torch.compile would take it for user code after a graph break
    LIBRARY.impl(op, kernel, dispatch_key, with_keyset=with_keyset)


def define_view(schema: str, body: Callable[..., Tensor]) -> OpOverload:
    """An operator that may alias its input. `body` is ATen calls, which bring every mode along."""
    op = define(schema)
    # Functionalization and vmap refuse an aliasing custom operator unless told to decompose it.
    for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", "Functionalize"):
        implement(op, body, key)
    return op


class Operator:
    """An operator with new tensors as results.

    Args:
        schema: its `torch.library` schema.
        rule: its shape rule, which validates the arguments and allocates the outputs.
        reference: computes the outputs in plain ATen, for a device with no kernel of its own.
        fake: stands in for `rule` while tracing, if an output's size depends on the data.
    """

    def __init__(
        self,
        schema: str,
        rule: Callable[..., Any],
        reference: Callable[..., Any],
        fake: Callable[..., Any] | None = None,
    ) -> None:
        self.op = define(schema)
        self.name = schema.partition("(")[0]
        self.rule = rule
        self.reference = reference
        self._cpu_kernel: Callable[..., None] | None = None

        def run_without_data(*args: Any) -> Any:
            load_bridges()
            return (fake or rule)(*args)

        torch.library.register_fake(self.op, run_without_data, lib=LIBRARY)
        implement(self.op, self.run_on_cpu, "CPU")
        self.kernel("CompositeExplicitAutograd")(self.fill_from_reference)

    def cpu_kernel(self, kernel: Kernel) -> Kernel:
        """Decorates `kernel(out, *args)`, which has C++ fill what the shape rule allocated."""
        self._cpu_kernel = kernel
        return kernel

    def kernel(self, dispatch_key: str) -> Callable[[Kernel], Kernel]:
        """The same decorator for another device, whose kernel may call ATen operators."""

        def register(kernel: Kernel) -> Kernel:
            def run(*args: Any) -> Any:
                out = self.rule(*args)
                with without_autocast():
                    kernel(out, *args)
                return out

            implement(self.op, run, dispatch_key)
            return kernel

        return register

    def run_on_cpu(self, *args: Any) -> Any:
        out = self.rule(*args)
        if self._cpu_kernel and _cpu.width:
            self._cpu_kernel(out, *args)
        else:
            with without_autocast():
                self.fill_from_reference(out, *args)
        return out

    def fill_from_reference(self, out: Any, *args: Any) -> None:
        """Copies, so that strides and dtypes are the shape rule's on every device."""
        values = self.reference(*args)
        pairs = [(out, values)] if isinstance(out, Tensor) else zip(out, values, strict=True)
        for target, value in pairs:
            if target.shape != value.shape:  # a size that depends on the data
                target.resize_(value.shape)
            target.copy_(value)
