"""Routes: an operator's ways to run on the NPU, and the choice among them."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from ascend_ops.library import private, tuned
from ascend_ops.library.chips import CHIPS, Chip, current_chip
from ascend_ops.library.nested import map_tensors, tensors_in
from ascend_ops.library.signature import Call, Signature

if TYPE_CHECKING:
    from ascend_ops.library.operator import Operator

_PREFERENCE = "ascend_ops.route"
_names = {"fused", "aclnn", "stock", "host"}

# aclFormat's NCHW, NHWC, ND and NCDHW. In any other, sizes and strides do not describe the storage.
_BASE_FORMATS = (0, 1, 2, 30)
_ND = 2


class Means(Protocol):
    """What a route cannot run without: an `Aclnn`, or a compiler of kernels."""

    name: str

    def unavailable(self) -> str | None: ...


@dataclass(frozen=True)
class Route:
    """See `Operator.route`."""

    name: str
    kernel: Callable[..., None]
    chips: Collection[str] | None = None
    dtypes: Collection[torch.dtype] | None = None
    uses: Means | None = None
    declines: Callable[[Call], str | None] = lambda _: None

    def is_on(self, chip: Chip) -> bool:
        return self.chips is None or chip.name in self.chips

    def refusal(self, chip: Chip, dtype: torch.dtype) -> str | None:
        """Why no call in `dtype` can take this route on `chip`."""
        if not self.is_on(chip):
            return f"the {chip.name} lacks {self.uses.name if self.uses else 'what it needs'}"
        if dtype is torch.bfloat16 and not chip.bfloat16:
            return f"the {chip.name} has no bfloat16"
        if self.dtypes is not None and dtype not in self.dtypes:
            return f"it has no {str(dtype).removeprefix('torch.')}"
        return None

    def objection(self, call: Call) -> str | None:
        """Why this call cannot take it here."""
        dtype = tensors_in(call)[0].dtype
        return self.refusal(current_chip(), dtype) or self.declines(call) or self.unavailable()

    def unavailable(self) -> str | None:
        """Why no call can take it in this installation."""
        return self.uses.unavailable() if self.uses else None


def make_route(
    signature: Signature,
    name: str,
    kernel: Callable[..., None],
    chips: Collection[str] | None,
    dtypes: Collection[torch.dtype] | None,
    uses: Means | None,
    declines: Callable[..., str | None] | None,
) -> Route:
    known = [chip.name for chip in CHIPS]
    if not set(chips or ()) <= set(known):
        raise ValueError(f"{signature.operator}: chips must be among {known}, got {chips!r}")
    test = signature.adapt("declines", declines or (lambda: None))
    named = signature.wanted_by(kernel, 1) + (signature.wanted_by(declines) if declines else [])
    overlooks = signature.overlooked(named)

    def objects(call: Call) -> str | None:
        return f"it takes no {argument}" if (argument := overlooks(call)) else test(*call)

    _names.add(name)
    return Route(name, signature.adapt(f"route {name}", kernel, 1), chips, dtypes, uses, objects)


def with_route(routes: Sequence[Route], new: Route, by_reference: Route) -> list[Route]:
    """`routes` with a new one, which replaces any of its name."""
    given = [route for route in routes if route is not by_reference and route.name != new.name]
    given.insert(0 if new.name == "fused" else len(given), new)
    is_complete = any(route.name in ("stock", "host") for route in given)
    return given if is_complete else [*given, by_reference]


def use_route(name: str) -> contextlib.AbstractContextManager[None]:
    """Prefer the routes of this name in this thread, and in the backward of what runs meanwhile.

    A call that such a route cannot take goes its usual way.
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


def may_be_fused(operator: "Operator") -> bool:
    """Whether any call of it might take the fused route now. This looks at no size."""
    wanted, name = preferred(), operator.op.name()
    proven = any(wins for kind, wins in tuned.load().items() if kind.operator == name)
    return wanted == "fused" or (proven and wanted is None)


def choose(operator: "Operator", call: Call) -> Route:
    """The preferred route if it can take the call, or else the first that can."""
    wanted = preferred()
    reasons = {}
    for route in sorted(operator.routes, key=lambda route: route.name != wanted):
        # We can neither time a card nor see it miscompile, so a fused route needs proof.
        needs_proof = route.name == "fused" and wanted != "fused"
        if needs_proof and not tuned.favours_fused(operator.op.name(), call):
            continue
        if not (reason := route.objection(call)):
            return route
        reasons[route.name] = reason
    raise _refusal(operator, call, reasons)


def run(route: Route, out: Any, call: Call) -> None:
    for tensor in filter(_has_private_format, tensors_in(out)):  # empty_like hands a format on
        plain: Any = tensor.new_empty_strided(tensor.shape, tensor.stride())
        tensor.set_(plain)
    with private.without_autocast():
        route.kernel(out, *map_tensors(_in_base_format, call))


def _refusal(operator: "Operator", call: Call, reasons: dict[str, str]) -> Exception:
    chip, name = current_chip(), (*operator.known_as, operator.name)[0]
    why = "; ".join(f"route {route}: {reason}" for route, reason in reasons.items())
    argument, first = next(
        (argument, tensor)
        for argument, value in operator.signature.named(call).items()
        for tensor in tensors_in(value)
    )
    routes = [route for route in operator.routes if route.is_on(chip)]
    if routes and all(route.refusal(chip, first.dtype) for route in routes):
        return TypeError(
            f"{name}: {argument} cannot be {first.dtype} on an Ascend {chip.name} ({why}); "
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
