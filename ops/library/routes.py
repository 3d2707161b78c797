"""Routes: an operator's ways to run on the NPU, and the choice among them."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ascend_ops.library import private
from ascend_ops.library.chips import CHIPS, Chip, current_chip
from ascend_ops.library.definition import Definition
from ascend_ops.library.nested import map_tensors, tensors_in
from ascend_ops.library.signature import Call

_PREFERENCE = "ascend_ops.route"
_names = {"fused", "aclnn", "stock", "host"}

# aclFormat's NCHW, NHWC, ND and NCDHW. In any other, sizes and strides do not describe the storage.
_BASE_FORMATS = (0, 1, 2, 30)
_ND = 2


class Requirement(Protocol):
    """Something that a route needs in order to run: an `Aclnn`, or a kernel compiler."""

    name: str

    def unavailable(self) -> str | None: ...


class Declined(Exception):
    """Raised by a running kernel that cannot take the call. The next route is then tried."""


class Proof(NamedTuple):
    """Tests of whether a fused route was found correct and faster.

    Both take the operator's full name.
    """

    for_call: Callable[[str, Call], bool]
    for_some_call: Callable[[str], bool]


fused_proof = Proof(lambda *_: False, lambda _: False)  # ascend_ops.tuning replaces this


def why_ruled_out(operator: str, route: str) -> str | None:
    """Returns why a route is known to be wrong here, or None. ascend_ops.tuning replaces this."""
    return None


@dataclass(frozen=True)
class Route:
    """See `Operator.route`."""

    name: str
    kernel: Callable[..., None]
    chips: Collection[str] | None = None
    dtypes: Collection[torch.dtype] | None = None
    uses: Requirement | None = None
    declines: Callable[[Call], str | None] = lambda _: None
    refuses: Mapping[str, str] = field(default_factory=dict, compare=False)  # the operator's

    def is_on(self, chip: Chip) -> bool:
        return self.chips is None or chip.name in self.chips

    def why_not_dtype(self, chip: Chip, dtype: torch.dtype) -> str | None:
        """Returns why no call in `dtype` can take this route on `chip`, or None."""
        if reason := _refusal(self.refuses, dtype):
            return reason
        if not self.is_on(chip):
            return f"the {chip.name} lacks {self.uses.name if self.uses else 'what it needs'}"
        if dtype is torch.bfloat16 and not chip.bfloat16:
            return f"the {chip.name} has no bfloat16"
        if self.dtypes is not None and dtype not in self.dtypes:
            return f"it has no {_name_of(dtype)}"
        return None

    def why_not_call(self, call: Call) -> str | None:
        """Returns why this call cannot take the route on this machine, or None."""
        first, *others = (tensor.dtype for tensor in tensors_in(call))
        return (
            self.why_not_dtype(current_chip(), first)
            or next(filter(None, (_refusal(self.refuses, dtype) for dtype in others)), None)
            or self.declines(call)
            or self.unavailable()
        )

    def unavailable(self) -> str | None:
        """Returns why the route cannot run in this installation, or None."""
        return self.uses.unavailable() if self.uses else None


@functools.cache
def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _refusal(refuses: Mapping[str, str], dtype: torch.dtype) -> str | None:
    return refuses.get(f"npu {_name_of(dtype)}")


def make_route(
    operator: Definition,
    name: str,
    kernel: Callable[..., None],
    chips: Collection[str] | None,
    dtypes: Collection[torch.dtype] | None,
    uses: Requirement | None,
    declines: Callable[..., str | None] | None,
) -> Route:
    signature, known = operator.signature, [chip.name for chip in CHIPS]
    if not set(chips or ()) <= set(known):
        raise ValueError(f"{signature.operator}: chips must be among {known}, got {chips!r}")
    test = signature.adapt("declines", declines or (lambda: None))
    named = signature.names_taken_by(kernel, 1) + (
        signature.names_taken_by(declines) if declines else []
    )
    unhandled = signature.unhandled_argument_finder(named)

    def decline_reason(call: Call) -> str | None:
        return f"it takes no {argument}" if (argument := unhandled(call)) else test(*call)

    _names.add(name)
    return Route(
        name,
        signature.adapt(f"route {name}", kernel, 1),
        chips,
        dtypes,
        uses,
        decline_reason,
        operator.refuses,
    )


def with_route(routes: Sequence[Route], new: Route, by_reference: Route) -> list[Route]:
    """Returns `routes` with `new` added. It replaces any route of the same name."""
    given = [route for route in routes if route is not by_reference and route.name != new.name]
    given.insert(0 if new.name == "fused" else len(given), new)
    is_complete = any(route.name in ("stock", "host") for route in given)
    return given if is_complete else [*given, by_reference]


def use_route(name: str) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which this thread prefers the routes called `name`.

    The preference also applies to the backward of calls made in the context. A call that no such
    route can take uses its usual route.
    """
    if name not in _names:
        raise ValueError(f"use_route: name must be one of {sorted(_names)}, got {name!r}")
    return preferring(name)


@contextlib.contextmanager
def preferring(name: str | None) -> Iterator[None]:
    previous = preferred()
    private.set_thread_value(_PREFERENCE, name or previous)
    try:
        yield
    finally:
        private.set_thread_value(_PREFERENCE, previous)


def preferred() -> str | None:
    name: str | None = private.thread_value(_PREFERENCE)
    return name


def may_be_fused(operator: Definition) -> bool:
    """Returns whether any call of `operator` might take the fused route now, whatever its sizes."""
    wanted = preferred()
    return wanted == "fused" or (wanted is None and fused_proof.for_some_call(operator.op.name()))


def choose(operator: Definition, routes: Sequence[Route], call: Call) -> Route:
    """Returns the preferred route if it can take the call, and otherwise the first that can."""
    wanted = preferred()
    reasons = {}
    for route in sorted(routes, key=lambda route: route.name != wanted):
        # A fused route may be slow or miscompiled on this card, so tuning must approve it first.
        needs_proof = route.name == "fused" and wanted != "fused"
        if needs_proof and not fused_proof.for_call(operator.op.name(), call):
            continue
        ruled_out = route.name != wanted and why_ruled_out(operator.op.name(), route.name)
        if not (reason := ruled_out or route.why_not_call(call)):
            return route
        reasons[route.name] = reason
    raise _no_route_error(operator, routes, call, reasons)


def drop_private_formats(out: Any) -> None:
    for tensor in filter(_has_private_format, tensors_in(out)):  # empty_like keeps the format
        plain: Any = tensor.new_empty_strided(tensor.shape, tensor.stride())
        tensor.set_(plain)


def run(route: Route, out: Any, call: Call) -> None:
    with private.without_autocast():
        route.kernel(out, *map_tensors(_in_base_format, call))


def _no_route_error(
    operator: Definition, routes: Sequence[Route], call: Call, reasons: dict[str, str]
) -> Exception:
    chip, name = current_chip(), (*operator.known_as, operator.name)[0]
    each = (r if r in operator.refuses.values() else f"route {n}: {r}" for n, r in reasons.items())
    why = "; ".join(dict.fromkeys(each))
    named = operator.signature.named(call).items()
    dtypes = [(argument, each.dtype) for argument, value in named for each in tensors_in(value)]
    routes = [route for route in routes if route.is_on(chip)]
    first_is_wrong = routes and all(route.why_not_dtype(chip, dtypes[0][1]) for route in routes)
    for argument, dtype in dtypes:
        if first_is_wrong or _refusal(operator.refuses, dtype):
            return TypeError(
                f"{name}: {argument} cannot be {dtype} on an Ascend {chip.name} ({why}); "
                "convert it to float32 or move it to the CPU"
            )
    return NotImplementedError(
        f"{name}: this call cannot run on an Ascend {chip.name} ({why}); move it to the CPU"
    )


def _has_private_format(tensor: Tensor) -> bool:
    import torch_npu

    return not tensor.is_cpu and torch_npu.get_npu_format(tensor) not in _BASE_FORMATS


def _in_base_format(tensor: Tensor) -> Any:
    import torch_npu

    return torch_npu.npu_format_cast(tensor, _ND) if _has_private_format(tensor) else tensor
