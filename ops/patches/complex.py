"""patch_complex: moves real and imaginary parts separately where CANN refuses complex tensors."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ascend_ops.complex import COMPLEX
from ascend_ops.library import launcher, private
from ascend_ops.library.nested import map_tensors
from ascend_ops.library.registration import define, implement
from ascend_ops.patches.patch import Patch

_ALL = (torch.complex32, torch.complex64, torch.complex128)
_PADS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]
# ATen operators that only move or add values, keyed by the dtypes that some chip refuses for them.
_REFUSED = {
    _ALL: [
        *("index", "index_put", "index_put_", "_index_put_impl_", "gather"),
        *("index_add", "index_add_", "index_fill", "index_fill_"),
        *("masked_fill_", "masked_select", "masked_scatter_"),
        *("roll", "tril", "tril_", "triu", "triu_", "unfold_backward", "im2col", "col2im"),
        "repeat_interleave",
    ],
    (torch.complex32, torch.complex128): ["cat"],
    (torch.complex32,): [
        *("copy_", "clone", "fill_", "zero_", "where", "stack", "flip", "repeat", "take", "put_"),
        *("scatter", "scatter_", "scatter_add", "scatter_add_"),
        *("index_select", "index_copy", "index_copy_", "embedding", "channel_shuffle"),
        *("constant_pad_nd", *_PADS, *(f"{pad}_backward" for pad in _PADS)),
        *("add", "add_", "sum"),  # for gradients
    ],
}
# The arguments that hold values. If one is real, its imaginary part counts as 0.
_VALUES = {"self", "other", "value", "values", "src", "source", "tensors"}

_PATCH = Patch()


def patch_complex() -> None:
    """Let complex NPU tensors be indexed, gathered, scattered, masked and otherwise moved.

    The patch applies to the whole process until :func:`unpatch_complex`. Without torch_npu, and
    when called again, it does nothing.
    """
    if hasattr(torch, "npu"):
        _PATCH.apply()


def unpatch_complex() -> None:
    """Undo :func:`patch_complex`, if it is applied."""
    _PATCH.undo()


@_PATCH.step
def _redirect(undo: ExitStack) -> None:
    if reason := launcher.load():
        raise RuntimeError(f"patch_complex: {reason}")
    undo.callback(torch.ops.ascend_ops_npu.end_diversions)
    for arguments in _redirections():
        torch.ops.ascend_ops_npu.divert(*arguments)


@_PATCH.step
def _heed_conjugate_targets(undo: ExitStack) -> None:
    """Fixes torch_npu's copy_, which ignores that its target is a conjugate view.

    Every other write to such a view works on a copy and then copies it back, so it is fixed too.
    """
    copy, conjugate = torch.ops.aten.copy_.default, torch.DispatchKey.Conjugate

    @private.never_trace
    def kernel(keys: Any, target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
        stored = target
        if target.is_conj() and "npu" in (target.device.type, source.device.type):
            stored, source = target.conj(), source.conj()
        copy.redispatch(keys.remove(conjugate), stored, source, non_blocking)
        return target

    library = undo.enter_context(private.scoped_library("aten", "IMPL"))
    library.impl("copy_", kernel, "Conjugate", with_keyset=True, allow_override=True)


@functools.cache
def _redirections() -> list[tuple[Any, ...]]:
    """Defines a twin of each overload that works on the parts. Returns `divert`'s arguments."""
    found = []
    for dtypes, names in _REFUSED.items():
        for op in (op for name in names for op in _overloads(name)):
            schema = private.schema_of(op)
            twin = f"ascend_ops_complex::{op.__name__.replace('.', '_')}"
            signature = "(" + str(schema).partition("(")[2]

            # torch_npu's derivative of this operator refuses complex, so use ATen's definition.
            redefined = schema.name == "aten::repeat_interleave"
            implement(define(twin + signature), _kernel(op, redefined), "PrivateUse1")
            found.append((schema.name, schema.overload_name, twin, dtypes, redefined))
    return found


def _kernel(op: Any, redefined: bool) -> Callable[..., Any]:
    names = [argument.name for argument in private.schema_of(op).arguments]

    def run(*args: Any, **kwargs: Any) -> Any:
        if redefined:
            return op.decompose(*args, **kwargs)
        with private.below_autograd(), private.without_autocast():
            return _by_parts(op, dict(zip(names, args, strict=False)) | kwargs)

    return run


def _overloads(name: str) -> Iterator[Any]:
    packet = getattr(torch.ops.aten, name)
    for overload in packet.overloads():
        op = getattr(packet, overload)
        # A "reduce" overload may multiply, which cannot be done one part at a time.
        if private.has_npu_kernel(op) and "reduce" not in overload:
            yield op


def _by_parts(op: Any, arguments: dict[str, Any]) -> Tensor:
    if isinstance(alpha := arguments.get("alpha"), complex):
        term = "source" if "source" in arguments else "other"
        arguments |= {term: _times(arguments[term], alpha), "alpha": 1}
    if (
        (dtype := arguments.get("dtype"))
        and not dtype.is_complex
        and arguments["self"].is_complex()
    ):
        return op(**arguments | {"self": arguments["self"].to(dtype)})  # sum also casts first
    written = [a.name for a in private.schema_of(op).arguments if a.alias_info]
    target = arguments[written[0]] if written else None
    if op is torch.ops.aten.copy_.default and target is not None:
        return _copy(target, arguments["src"])

    def run(part: int) -> Any:
        parts = {name: _part(name, value, part) for name, value in arguments.items()}
        if written and written != ["self"]:  # an output, which the operator may resize
            parts[written[0]] = parts[written[0]].new_empty(0)
        return op(**parts)

    real, imag = run(0), run(1)
    if written == ["self"] and target is not None:
        return target
    result: Tensor = COMPLEX.op(real, imag)
    return result if target is None else target.resize_(result.shape).copy_(result)


def _part(name: str, value: Any, part: int) -> Any:
    """Returns the real (0) or imaginary (1) part of an argument, if it holds values."""

    def of_tensor(tensor: Tensor) -> Tensor:
        if tensor.is_conj():
            stored = of_tensor(tensor.conj())
            return stored.neg() if part else stored
        if tensor.is_complex():
            return torch.view_as_real(tensor).select(-1, part)
        return torch.zeros_like(tensor) if part and name in _VALUES else tensor

    if name in _VALUES and isinstance(value, (int, float, complex)):
        return value.imag if part else value.real
    return value.to_real() if isinstance(value, torch.dtype) else map_tensors(of_tensor, value)


def _times(value: Any, factor: complex) -> Any:
    if isinstance(value, Tensor) and value.dtype is torch.complex32:  # complex32 cannot multiply
        return (value.to(torch.complex64) * factor).to(value.dtype)
    return value * factor


def _copy(target: Tensor, source: Tensor) -> Tensor:
    """Copies by parts. A real target gets the real part, and a bool target gets `source != 0`."""
    if target.dtype is torch.bool:
        return target.copy_((_part("src", source, 0) != 0) | (_part("src", source, 1) != 0))
    for part in range(1 + target.is_complex()):
        _part("self", target, part).copy_(_part("src", source, part))
    return target
