"""Records a call for autograd, with the operator's own derivatives or with the reference's."""

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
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
_NOTHING: dict[str, Any] = {}
_STRIDED = torch.strided
_requires_grad = attrgetter("requires_grad")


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
        wanted = [name for name in self._saved_names if name != "needs_grad"]
        positions = {name: at for at, name in enumerate(signature.names)}
        settings = positions.keys() - signature.tensors
        self._wanted: list[Any] = [(name, positions.get(name), name in settings) for name in wanted]
        self._inputs: Callable[[Call], Any] = (
            itemgetter(*self.positions) if self.positions else items_at([])
        )
        # Without lists and optional tensors, autograd takes the inputs and results as they are.
        are_single = signature.single_tensors.issuperset(of)
        self._is_flat = are_single and signature.returns_only_tensors
        self._input_tensors: Callable[[Call], Sequence[Tensor]] = (
            items_at(self.positions) if are_single else lambda call: tensors_in(self._inputs(call))
        )
        self._save = save and signature.adapt("save", save, leading=1)
        self._jvp = jvp and signature.adapt("jvp", jvp, leading=2)
        self._jvp_unhandled = jvp and signature.unhandled_argument_finder(
            [*of, *signature.names_taken_by(jvp, 2)]
        )
        if not save:
            signature.check_names("backward", wanted)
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

    def needs_gradient(self, call: Call) -> bool:
        return torch.is_grad_enabled() and any(map(_requires_grad, self._input_tensors(call)))

    def has_tangent(self, call: Call) -> bool:
        # Compiled code enters a dual level that forward_ad does not know about, so ask the tensors.
        for tensor in self._input_tensors(call):
            if tensor.layout is _STRIDED and private.unpack_dual(tensor, _LEVEL)[1] is not None:
                return True
        return False

    def record(self, call: Call, results: Any, tangents: Sequence[Tensor | None] = ()) -> Any:
        """Connects `results`, which were computed below autograd, to the arguments' graph."""
        # In a list, because autograd would search a tuple for tensors.
        outputs = self._node.apply([call, results, tangents], *self._input_tensors(call))
        return outputs if self._is_flat else replace_tensors(results, outputs)

    @functools.cached_property
    def _by_reference(self) -> "Derivatives":
        appended = [name for name in self._unknown if name in self._operator.signature.tensors]
        return Derivatives(self._operator, [*self._of, *appended])

    @functools.cached_property
    def _node(self) -> Any:
        """The autograd node class. Each operator has its own, as `grad_fn` shows the name.

        Profiles show the name too.
        """
        return type(self._operator.name.title().replace("_", ""), (_Node,), {"derivatives": self})

    def _with_inputs(self, call: Call, tensors: Sequence[Tensor]) -> Call:
        inputs = replace_tensors([call[position] for position in self.positions], tensors)
        replaced = dict(zip(self.positions, inputs, strict=True))
        return tuple(replaced.get(position, value) for position, value in enumerate(call))

    def tangents(self, call: Call, results: Any) -> list[Tensor | None]:
        if self._jvp and self._jvp_unhandled and not self._jvp_unhandled(call):
            duals = [unpack_dual(tensor, level=_LEVEL) for tensor in tensors_in(self._inputs(call))]
            tangents = [torch.zeros_like(p) if t is None else t.to(p.dtype) for p, t in duals]
            primals = self._with_inputs(call, [primal for primal, _ in duals])
            changes = self._jvp(replace_tensors(self._inputs(call), tangents), results, *primals)
            return list(values_at_tensors(results, changes))
        values = self._operator.reference_like(results, self.detach_others(call))
        return list(map(_tangent_like, tensors_in(results), values))

    def _saved(self, call: Call, results: Any) -> tuple[dict[str, Any], list[Tensor], list[Any]]:
        """Returns the backward's arguments, the tensors taken out of them, and their places.

        A place is a name and a template, which is None for a single tensor.
        """
        named = self._save(results, *call) if self._save else _NOTHING
        values, saved, places = {}, [], []
        for name, position, is_setting in self._wanted:
            if name in named:
                value = named[name]
            elif is_setting:
                values[name] = call[position]
                continue
            else:
                if position is None:
                    self._operator.signature.check_names("backward", [name])
                value = call[position]
            if type(value) is Tensor:
                saved.append(value)
                places.append((name, None))
            elif tensors := tensors_in(value):
                saved += tensors
                places.append((name, without_tensors(value)))
            else:
                values[name] = value
        return values, saved, places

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
    derivatives: Derivatives

    @classmethod
    def forward(cls, ctx: Any, recording: list[Any], *_: Tensor) -> Any:
        derivatives, (call, results, tangents) = cls.derivatives, recording
        values, saved, places = derivatives._saved(call, results)
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        if tangents:
            ctx.tangents = tangents
        if derivatives._is_flat:
            ctx.kept = values, places, routes.preferred(), None
            return results
        templates = without_tensors(derivatives._inputs(call)), without_tensors(results)
        ctx.kept = values, places, routes.preferred(), templates
        return tuple(tensors_in(results))

    @classmethod
    def backward(cls, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        for grad in grads:
            if grad is not None:
                break
        else:
            return (None,) * len(ctx.needs_input_grad)
        derivatives, (values, places, route, templates) = cls.derivatives, ctx.kept
        named, has_one_input = values.copy(), len(derivatives.positions) == 1
        if places:
            saved = iter(ctx.saved_tensors)
            for name, template in places:
                named[name] = next(saved) if template is None else replace_tensors(template, saved)
        if derivatives._takes_needs_grad:
            needs = ctx.needs_input_grad[1:]
            if templates:
                needs = replace_tensors(templates[0], needs)
            named["needs_grad"] = needs[0] if has_one_input and not templates else needs
        if templates:
            given = replace_tensors(templates[1], grads)
        else:
            given = grads[0] if len(grads) == 1 else grads
        if route is None:
            found = derivatives._backward(given, **named)
        else:
            with routes.preferring(route):
                found = derivatives._backward(given, **named)
        if templates:
            return None, *values_at_tensors(templates[0], found)
        return (None, found) if has_one_input else (None, *found)

    @staticmethod
    def jvp(ctx: Any, *_: Tensor | None) -> tuple[Tensor | None, ...]:
        return tuple(vars(ctx).pop("tangents"))
