"""Operator: a schema, a shape rule and a reference, and whatever makes them faster."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.compiler import is_compiling

from ascend_ops.library import batching, blocks, cpu, jit_trace, private, routes
from ascend_ops.library.deferred import import_due
from ascend_ops.library.definition import Definition
from ascend_ops.library.derivatives import Derivatives
from ascend_ops.library.nested import tensors_in
from ascend_ops.library.private import Function
from ascend_ops.library.registration import implement, library_of
from ascend_ops.library.routes import Route
from ascend_ops.library.shortcut import Shortcut, kept_apart, speed
from ascend_ops.library.signature import Call

# Every operator defined so far, by its name including the namespace.
OPERATORS: dict[str, "Operator"] = {}

# A hook is called as `hook(operator, kernel, out, call)` just before a kernel fills `out`. `kernel`
# is the name of a vector width, "reference" or a route's name.
# Tests use hooks to fill `out` with garbage and to count calls.
KERNEL_HOOKS: list[Callable[["Operator", str, Any, Call], None]] = []


class Operator(Definition):
    """An operator whose results are new tensors, on every device and in every mode.

    Each function that you pass here or to a method receives the schema arguments that it names as
    parameters. If a kernel, derivative or vmap rule does not name an argument that has a default,
    it is used only for calls that leave the argument at its default. So it is safe to append an
    argument to the schema.

    Args:
        schema: as for `torch.library`, with a namespace: ``"mine::f(Tensor x) -> Tensor"``.
        rule: validates the arguments and allocates the results. It reads no data.
        reference: computes the results in plain ATen. It may leave them in a wider dtype.
        fake: replaces `rule` while tracing. Give it if a result's size depends on the data.
        known_as: the names of the public functions that call the operator, if they differ from its
            own.
        refuses: maps each place where the operator does not run to the reason, which errors quote.
            A key is a bridge's name, or a dtype that no route takes in any tensor, as in
            "npu float64".

    Attributes:
        op: the `torch.ops` overload.
        routes: its ways to run on the NPU, in the order in which they are tried.
        reuses_memory: set this if the CPU kernel writes every element of dense results. Large
            results then reuse the memory of earlier ones. `ascend_ops.empty_cache()` frees it.
    """

    def __init__(
        self,
        schema: str,
        rule: Callable[..., Any],
        reference: Callable[..., Any],
        fake: Callable[..., Any] | None = None,
        known_as: Sequence[str] | None = None,
        refuses: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(schema, rule, reference, fake, known_as, refuses)
        signature = self.signature
        self._by_reference = Route("stock", self.fill_from_reference, refuses=self.refuses)
        self.routes = [self._by_reference]
        self.reuses_memory = False
        self._cpu_kernel: Callable[..., None] | None = None
        self._cpu_unhandled = signature.unhandled_argument_finder(signature.names)
        self._shortcut: Shortcut | None = None
        all_by_position = signature.positional == len(signature.names)
        self._complete_length = signature.positional if all_by_position else None
        self._substitutes: list[tuple[Callable[..., bool], Callable[..., Any]]] = []
        self._derivatives = Derivatives(self, signature.tensors)
        self._vmap = batching.Batching(self, self._detached)

        def run_without_data(*args: Any, **kwargs: Any) -> Any:
            import_due()
            return self.fake(*signature.complete(args, kwargs))

        torch.library.register_fake(self.op, run_without_data, lib=library_of(self.op.namespace))
        self._implement("CPU", self._run_planned_on_cpu)
        self._implement("PrivateUse1", self._run_on_npu)
        self._implement("CompositeExplicitAutograd", self._run_reference)
        self._implement("FuncTorchBatched", lambda *call: self._vmap.run(call))
        self._implement("Batched", lambda *call: batching.run_in_older_vmap(self, call))
        implement(self.op, self._autograd_kernel(), "Autograd", with_keyset=True)
        OPERATORS[self.op.name()] = self

    @property
    def has_cpu_kernel(self) -> bool:
        return self._cpu_kernel is not None

    def cpu_kernel(self, kernel: Function) -> Function:
        """Decorates `kernel(out, ...)`, which fills what the rule allocated."""
        self._cpu_kernel = self.signature.adapt("the CPU kernel", kernel, leading=1)
        named = self.signature.names_taken_by(kernel, 1)
        self._cpu_unhandled = self.signature.unhandled_argument_finder(named)
        serves_all = set(self.signature.defaults) <= set(named)
        self._shortcut = Shortcut(self) if speed and serves_all else None
        return kernel

    def route(
        self,
        name: str,
        *,
        chips: Collection[str] | None = None,
        dtypes: Collection[torch.dtype] | None = None,
        uses: routes.Requirement | None = None,
        declines: Callable[..., str | None] | None = None,
    ) -> Callable[[Function], Function]:
        """Decorates `kernel(out, ...)`, a way to fill the results on the NPU.

        Routes are tried in the order of registration. "fused" comes first, but only where
        `python -m ascend_ops tune` found it correct and faster. The reference comes last, under the
        name "stock", unless a "stock" or "host" route is registered. No kernel receives a tensor in
        a private format.

        Args:
            name: the route's name, as `ascend_ops.npu.use_route` takes it.
            chips: the names of the chips that support the route; by default all.
            dtypes: the supported dtypes of the first tensor; by default all that the chip has.
            uses: an aclnn call that the route needs.
            declines: a function that returns why the route cannot take a call, or None. It must not
                read tensor data.
        """

        def register(kernel: Function) -> Function:
            route = routes.make_route(self, name, kernel, chips, dtypes, uses, declines)
            self.routes = routes.with_route(self.routes, route, self._by_reference)
            return kernel

        return register

    def derivatives(
        self,
        of: Sequence[str],
        *,
        backward: Callable[..., Any] | None = None,
        jvp: Callable[..., Any] | None = None,
        save: Callable[..., dict[str, Any]] | None = None,
    ) -> None:
        """Declares which tensors have derivatives, and optionally how to compute them faster.

        By default, derivatives come from the reference. `backward` and `jvp` must use
        differentiable operators, so that higher derivatives work. If there is only one result, or
        one name in `of`, a single value replaces the corresponding tuple below.

        Args:
            of: the names of the differentiable tensors. The others get no gradient.
            backward: `(grads, ...)` returns a gradient for each name in `of`. The grad of an unused
                result is None. Only the arguments that `backward` names are saved. It may also name
                `needs_grad`, which holds a bool for each name in `of`.
            jvp: `(tangents, results, ...)` returns a tangent, or None, for each result.
            save: `(results, ...)` returns a dict of more values that `backward` may name.
        """
        self._derivatives = Derivatives(self, of, backward, jvp, save)

    def differentiate_as(
        self, substitute: Callable[..., Any], when: Callable[..., bool] = lambda: True
    ) -> None:
        """Calls `substitute`, made of other operators, wherever a derivative is needed."""
        adapt = self.signature.adapt
        self._substitutes.append((adapt("when", when), adapt("the substitute", substitute)))

    def vmap(self, rule: Function) -> Function:
        """Decorates `rule(size, batched, ...)`, which returns results with the batch first.

        `size` is the batch size. `batched` is the set of the names of the batched arguments, whose
        first dimension is the batch.
        """
        self._vmap = batching.Batching(self, self._detached, rule)
        return rule

    def autocast(self, rule: Function) -> Function:
        """Decorates the function to call under autocast.

        It runs with autocast off. By default, nothing is cast.
        """
        adapted = self.signature.adapt("the autocast rule", rule)

        def run(*call: Any) -> Any:
            with private.without_autocast():
                return adapted(*call)

        for backend in ("CPU", "CUDA", "MPS", "XPU", "PrivateUse1"):
            self._implement(f"Autocast{backend}", run)
        return rule

    def fast_call(self, *args: Any, **kwargs: Any) -> Any:
        """Calls `op`, and skips the dispatcher where the dispatcher has nothing to do.

        The caller, usually a public function, must first convert each argument to its type in the
        schema.
        """
        if is_compiling():
            return self.op(*args, **kwargs)
        if speed and (results := self._run_directly(args, kwargs)) is not None:
            return results
        if torch.jit.is_tracing() and jit_trace.is_traced((*args, *kwargs.values())):
            return jit_trace.call_from_script(self.op, self.signature.complete(args, kwargs))
        return self.op(*args, **kwargs)

    def run_on_cpu(self, *call: Any) -> Any:
        if not (self._cpu_kernel and cpu.width) or self._cpu_unhandled(call):
            return self._run_reference(*call)
        out = self.rule(*call)
        with private.without_autocast():
            self._fill_on_cpu(out, call)
        return out

    def choose_route(self, call: Call) -> Route:
        """Returns the route that this call would take now on this machine's NPU."""
        return routes.choose(self, self.routes, call)

    @private.never_trace
    def _run_directly(self, args: Call, kwargs: dict[str, Any]) -> Any:
        """Returns the results, or None if the call needs the dispatcher."""
        is_complete = not kwargs and len(args) == self._complete_length
        if (call := args if is_complete else self.signature.checked(args, kwargs)) is None:
            return None
        if (level := private.transform_level()) is not None:
            return self._vmap.run_directly(call, level) if speed.only_transforms_are_on() else None
        if not (plan := self._shortcut and cpu.width and self._shortcut.plan(call)):
            return None
        is_tracked, allocate = plan
        if is_tracked and torch.is_grad_enabled():
            return self._run_recorded(kept_apart(call), allocate)  # a backward may read its lists
        out = allocate(call)
        self._fill_on_cpu(out, call)
        return out

    def _run_recorded(self, call: Call, allocate: Callable[[Call], Any]) -> Any:
        """Runs a call on ordinary CPU tensors without tangents, and records it if it needs that."""
        derivatives = self._derivatives.for_call(call)
        if not derivatives.needs_gradient(call):
            return self._run_unrecorded(call, allocate)
        if self._substitutes and (substitute := self._substitute_for(call)):
            return substitute(*call)
        return derivatives.record(call, self._run_unrecorded(call, allocate))

    def _run_unrecorded(self, call: Call, allocate: Callable[[Call], Any]) -> Any:
        with private.below_autograd():
            out = allocate(call)
            self._fill_on_cpu(out, call)
        return out

    def _substitute_for(self, call: Call) -> Callable[..., Any] | None:
        for applies, substitute in self._substitutes:
            if applies(*call):
                return substitute
        return None

    def _run_planned_on_cpu(self, *call: Any) -> Any:
        if not (plan := self._shortcut and cpu.width and self._shortcut.plan(call)):
            return self.run_on_cpu(*call)
        out = plan[1](call)
        self._fill_on_cpu(out, call)
        return out

    def _fill_on_cpu(self, out: Any, call: Call) -> None:
        if self.reuses_memory:
            blocks.reuse_memory(out)
        if KERNEL_HOOKS:
            self._run_hooks(cpu.kernel_name(), out, call)
        self._cpu_kernel(out, *call)  # type: ignore[misc]  # callers know that there is one

    def _run_hooks(self, kernel: str, out: Any, call: Call) -> None:
        for hook in KERNEL_HOOKS:
            hook(self, kernel, out, call)

    def _detached(self, call: Call) -> Call:
        """Returns `call` with the tensors that get no gradient detached."""
        return self._derivatives.for_call(call).detach_others(call)

    def _run_reference(self, *call: Any) -> Any:
        out = self.rule(*call)
        self._run_hooks("reference", out, call)
        self.fill_from_reference(out, *call)
        return out

    def _run_on_npu(self, *call: Any) -> Any:
        if not any(tensor.device.type == "npu" for tensor in tensors_in(call)):
            return self._run_reference(*call)  # the dispatch key belongs to another backend
        remaining = self.routes
        while True:
            out = self.rule(*call)
            route = routes.choose(self, remaining, call)
            routes.drop_private_formats(out)
            self._run_hooks(route.name, out, call)
            try:
                routes.run(route, out, call)
                return out
            except routes.Declined:  # the route may have written to `out`, so allocate again
                remaining = [other for other in remaining if other is not route]

    def _implement(self, dispatch_key: str, kernel: Callable[..., Any]) -> None:
        def run(*args: Any, **kwargs: Any) -> Any:
            return kernel(*self.signature.complete(args, kwargs))

        implement(self.op, run, dispatch_key)

    def _autograd_kernel(self) -> Callable[..., Any]:
        """Returns a kernel for the Autograd key. As in ATen, transforms then run level by level.

        `torch.library.register_autograd` does not work under `torch.func`, and in forward mode it
        silently gives zero.
        """
        count = len(self.signature.names)

        def kernel(keyset: private.KeySet, *call: Any, **kwargs: Any) -> Any:
            if len(call) != count:
                call = self.signature.complete(call, kwargs)
            derivatives = self._derivatives.for_call(call)
            has_tangent = derivatives.has_tangent(call)
            # Compiled and exported programs come this way. Avoid a second dispatch for them.
            is_plain = speed and not has_tangent and keyset.raw_repr() == speed.PLAIN_CPU
            if plan := is_plain and self._shortcut and cpu.width and self._shortcut.plan(call):
                is_tracked, allocate = plan
                return (self._run_recorded if is_tracked else self._run_unrecorded)(call, allocate)
            is_needed = has_tangent or derivatives.needs_gradient(call)
            if is_needed and (substitute := self._substitute_for(call)):
                return substitute(*call)
            with private.below_autograd():
                args, kwargs = self.signature.split(call)
                results = self.op.redispatch(keyset & private.AFTER_AUTOGRAD, *args, **kwargs)
            if not is_needed:
                return results
            # The node only records: inside it, derivatives are off even for outer transforms.
            tangents = derivatives.tangents(call, results) if has_tangent else ()
            with private.enable_single_level_autograd_function():
                return derivatives.record(call, results, tangents)

        return kernel
