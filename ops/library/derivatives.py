"""Records a call for autograd, with the operator's own derivatives or with the reference's."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ascend_ops.library import private, routes
from ascend_ops.library.definition import Definition
from ascend_ops.library.nested import (
    map_tensors,
    replace_tensors,
    tensors_in,
    values_at_tensors,
    without_tensors,
)
from ascend_ops.library.signature import Call, items_at

_LEVEL = 0  # forward mode has one level; torch.func nests by wrapping tensors


def requires_grad(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.requires_grad
    return value is not None and any(map(requires_grad, value))


def needs_derivative(value: Any) -> bool:
    if isinstance(value, Tensor):
        return (value.requires_grad and torch.is_grad_enabled()) or _has_tangent(value)
    return value is not None and any(map(needs_derivative, value))


def _has_tangent(tensor: Tensor) -> bool:
    # Compiled code enters a dual level that forward_ad does not know about, so ask the tensor.
    return tensor.layout is torch.strided and private.unpack_dual(tensor, _LEVEL)[1] is not None


@dataclass(slots=True)
class _Recording:
    """The data for the autograd node. It is not a tuple, since autograd would search that."""

    derivatives: "Derivatives"
    call: Call
    inputs: Any
    results: Any
    tangents: list[Tensor | None] | None


class Derivatives:
    """Implements `Operator.derivatives`."""

    def __init__(
        self,
        operator: Definition,
        of: Sequence[str],
        backward: Callable[..., Any] | None = None,
        jvp: Callable[..., Any] | None = None,
        save: Callable[..., dict[str, Any]] | None = None,
    ) -> None:
        signature = operator.signature
        if isinstance(of, str) or not set(of) <= set(signature.tensors):
            raise TypeError(
                f"{signature.operator}: of must be a list of names among "
                f"{list(signature.tensors)}, got {of!r}"
            )
        self.positions = [signature.names.index(name) for name in of]
        self._operator, self._of = operator, tuple(of)
        self._backward = backward or self._backward_by_reference
        self._saved_names = signature.names_taken_by(self._backward, 1)
        self._takes_needs_grad = "needs_grad" in self._saved_names
        self._wanted = [name for name in self._saved_names if name != "needs_grad"]
        places = [(name, at) for at, name in enumerate(signature.names) if name in self._wanted]
        self._saved_settings = [place for place in places if place[0] not in signature.tensors]
        self._saved_tensors = [place for place in places if place[0] in signature.tensors]
        self._inputs: Callable[[Call], Any] = (
            itemgetter(*self.positions) if self.positions else items_at([])
        )
        self._save = save and signature.adapt("save", save, leading=1)
        self._jvp = jvp and signature.adapt("jvp", jvp, leading=2)
        self._jvp_unhandled = jvp and signature.unhandled_argument_finder(
            [*of, *signature.names_taken_by(jvp, 2)]
        )
        if not save:
            signature.check_names("backward", self._wanted)
        known = [*of, *self._saved_names, *(signature.names_taken_by(save, 1) if save else [])]
        self._unknown = [name for name in signature.defaults if name not in known]
        self._unhandled = signature.unhandled_argument_finder(known)

    def for_call(self, call: Call) -> "Derivatives":
        return self._by_reference if self._unknown and self._unhandled(call) else self

    def detach_others(self, call: Call) -> Call:
        return tuple(
            value if position in self.positions else map_tensors(Tensor.detach, value)
            for position, value in enumerate(call)
        )

    def record(self, call: Call, results: Any, is_plain: bool) -> Any:
        """Connects `results`, which were computed below autograd, to the arguments' graph."""
        given = self._inputs(call)
        inputs = tensors_in(given)
        if is_plain:
            outputs = self._node.apply(_Recording(self, call, given, results, None), *inputs)
        else:
            # The node only records: inside it, derivatives are off even for outer transforms.
            tangents = self._tangents(call, results) if any(map(_has_tangent, inputs)) else None
            recording = _Recording(self, call, given, results, tangents)
            with private.enable_single_level_autograd_function():
                outputs = self._node.apply(recording, *inputs)
        return replace_tensors(results, outputs)

    @functools.cached_property
    def _by_reference(self) -> "Derivatives":
        appended = [name for name in self._unknown if name in self._operator.signature.tensors]
        return Derivatives(self._operator, [*self._of, *appended])

    @functools.cached_property
    def _node(self) -> Any:
        """The autograd node class. Each operator has its own, as `grad_fn` shows the name.

        Profiles show the name too.
        """
        return type(self._operator.name.title().replace("_", ""), (_Node,), {})

    def _with_inputs(self, call: Call, tensors: Sequence[Tensor]) -> Call:
        inputs = replace_tensors([call[position] for position in self.positions], tensors)
        replaced = dict(zip(self.positions, inputs, strict=True))
        return tuple(replaced.get(position, value) for position, value in enumerate(call))

    def _tangents(self, call: Call, results: Any) -> list[Tensor | None]:
        if self._jvp and self._jvp_unhandled and not self._jvp_unhandled(call):
            duals = [unpack_dual(tensor, level=_LEVEL) for tensor in tensors_in(self._inputs(call))]
            tangents = [torch.zeros_like(p) if t is None else t.to(p.dtype) for p, t in duals]
            primals = self._with_inputs(call, [primal for primal, _ in duals])
            changes = self._jvp(replace_tensors(self._inputs(call), tangents), results, *primals)
            return list(values_at_tensors(results, changes))
        values = self._operator.reference_like(results, self.detach_others(call))
        return list(map(_tangent_like, tensors_in(results), values))

    def _saved(self, call: Call, results: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns what the backward takes: the settings, and values that may hold tensors."""
        settings = {name: call[at] for name, at in self._saved_settings}
        others = {name: call[at] for name, at in self._saved_tensors}
        if self._save:
            further = self._save(results, *call)
            for name in self._wanted:
                if name in further:
                    others[name] = further[name]
                elif name not in settings and name not in others:
                    self._operator.signature.check_names("backward", [name])
        return settings, others

    def _backward_by_reference(self, grads: Any, /, needs_grad: Any, **arguments: Any) -> Any:
        """Recomputes the reference, so the forward does no extra work and saves only arguments."""
        call = tuple(arguments[name] for name in self._operator.signature.names)
        inputs = tensors_in(self._inputs(call))
        needed = [
            i for i, need in enumerate(values_at_tensors(self._inputs(call), needs_grad)) if need
        ]
        out = self._operator.rule(*call)
        given = {
            i: grad for i, grad in enumerate(values_at_tensors(out, grads)) if grad is not None
        }

        def reference(varied: dict[int, Tensor]) -> dict[int, Tensor]:
            tensors = [varied.get(i, tensor) for i, tensor in enumerate(inputs)]
            values = self._operator.reference_like(
                out, self.detach_others(self._with_inputs(call, tensors))
            )
            return {i: values[i].to(grad.dtype) for i, grad in given.items()}

        with private.without_saved_tensor_hooks(), private.without_autocast():
            (found,) = torch.func.vjp(reference, {i: inputs[i] for i in needed})[1](given)
        return replace_tensors(self._inputs(call), map(found.get, range(len(inputs))))


def _tangent_like(result: Tensor, dual: Tensor) -> Tensor | None:
    if not (result.is_floating_point() or result.is_complex()):
        return None
    tangent = unpack_dual(dual, level=_LEVEL).tangent
    # A copy, because the reference may pass an input's tangent on.
    return torch.zeros_like(result) if tangent is None else tangent.to(result.dtype, copy=True)


class _Node(private.SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, *_: Tensor) -> tuple[Tensor, ...]:
        derivatives, results = recording.derivatives, recording.results
        settings, others = derivatives._saved(recording.call, results)
        saved: list[Tensor] = []
        templates = []
        for name, value in others.items():
            if tensors := tensors_in(value):
                saved += tensors
                templates.append((name, without_tensors(value)))
            else:
                settings[name] = value
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.derivatives, ctx.route = derivatives, routes.preferred()
        ctx.settings, ctx.templates, ctx.tangents = settings, templates, recording.tangents
        ctx.inputs, ctx.results = without_tensors(recording.inputs), without_tensors(results)
        return tuple(tensors_in(results))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        for grad in grads:
            if grad is not None:
                break
        else:
            return (None,) * len(ctx.needs_input_grad)
        derivatives, named, saved = ctx.derivatives, dict(ctx.settings), iter(ctx.saved_tensors)
        for name, template in ctx.templates:
            named[name] = replace_tensors(template, saved)
        if derivatives._takes_needs_grad:
            named["needs_grad"] = replace_tensors(ctx.inputs, ctx.needs_input_grad[1:])
        given = replace_tensors(ctx.results, grads)
        if ctx.route is None:
            found = derivatives._backward(given, **named)
        else:
            with routes.preferring(ctx.route):
                found = derivatives._backward(given, **named)
        return None, *values_at_tensors(ctx.inputs, found)

    @staticmethod
    def jvp(ctx: Any, *_: Tensor | None) -> tuple[Tensor | None, ...]:
        return tuple(vars(ctx).pop("tangents"))
