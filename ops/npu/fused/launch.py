"""Registers fused routes, and launches their kernels."""

import functools
import importlib.metadata
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from packaging.version import Version

from ascend_ops.library import Operator, routes
from ascend_ops.library.operator import Function
from ascend_ops.tuning import record, variants

CHIPS = ("A2", "A3", "950")  # the chips that Triton-Ascend compiles for
DTYPES = (torch.float16, torch.bfloat16, torch.float32)  # Triton-Ascend has no float64
SCRATCH_BYTES = 224 * 2**20  # the most scratch memory that one call may take
_OLDEST_TRITON = "3.6"  # 3.2 has no tuples, and cannot import the kernels


class _Triton:
    name = "Triton"

    def unavailable(self) -> str | None:
        return why_no_triton()


def fused_route(
    operator: Operator,
    dtypes: Collection[torch.dtype] = DTYPES,
    declines: Callable[..., str | None] | None = None,
) -> Callable[[Function], Function]:
    """Returns a decorator that registers a function as the route "fused" of `operator`.

    The route is for the chips and installations that have Triton. Unless `use_route` asks for it,
    it runs only the kernel variants that `tune` has proven.

    Args:
        operator: the operator that gets the route.
        dtypes: the dtypes of the first tensor that the route accepts.
        declines: a function that returns why the route cannot take a call, or None if it can.
    """
    route = operator.route("fused", chips=CHIPS, dtypes=dtypes, uses=_Triton(), declines=declines)

    def register(function: Function) -> Function:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> None:
            is_asked_for = routes.preferred() == "fused"
            with variants.only(
                None if is_asked_for else record.proven_variants(operator.op.name())
            ):
                function(*args, **kwargs)

        route(run)
        return function

    return register


@functools.cache
def why_no_triton() -> str | None:
    """Returns why this installation cannot compile the fused kernels, or None if it can."""
    installed = next(iter(importlib.metadata.distributions(name="triton-ascend")), None)
    if installed is None:
        return "triton-ascend is not installed"
    if Version(installed.version).release < Version(_OLDEST_TRITON).release:
        return f"the kernels need triton-ascend {_OLDEST_TRITON} or newer, got {installed.version}"
    return None


@functools.cache
def core_count(device: torch.device) -> int:
    """Returns the number of vector cores of the NPU `device`."""
    return int(torch.get_device_module(device).get_device_properties(device).vector_core_num)


def launch(kernel: Any, items: int, *args: Any, **constants: Any) -> None:
    """Runs the Triton `kernel(*args, **constants)` on the device of `args[0]`.

    `items` is the number of work items. The grid has one program per item, but at most one per
    vector core, so the kernel must loop over its items. Nothing runs if `items` is 0.
    """
    if items > 0:
        device = args[0].device
        with torch.get_device_module(device).device(device):
            variants.before_launch(kernel, args, constants)
            kernel[(min(items, core_count(device)),)](*args, **constants)


def unspecialized(values: Iterable[int]) -> tuple[int, ...]:
    """Packs sizes or strides into one argument, which a kernel reads with `integer_of`.

    Triton recompiles depending on whether each integer in a tuple is 1, fits in 32 bits or is a
    multiple of 16, even with `do_not_specialize`. The packed values all look the same to Triton.
    """
    return tuple((value + 2**32) << 4 for value in values)
