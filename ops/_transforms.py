"""Gives an operator its derivatives and its vmap rule.

`torch.library.register_autograd` has no forward mode, where it silently gives zero, and does not
work under `torch.func`. So each operator gets a kernel at the Autograd key, as ATen's have. The
transforms then take one level at a time, and the device's own kernel does the work below them all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ascend_ops import _torch_private as private
from ascend_ops._operator import LIBRARY, Operator, implement

_LEVEL = 0  # forward mode has one level; torch.func nests by wrapping tensors


@dataclass
class _Call:
    args: Sequence[Any]
    output: Any
    output_tangents: Any = None


def register_derivatives(
    operator: Operator,
    *,
    setup_context: Callable[..., None],
    backward: Callable[..., Any],
    jvp: Callable[..., Any],
    inputs: int = 1,
) -> None:
    """Derivatives by the first `inputs` arguments, made of differentiable operators.

    Args:
        setup_context: `(ctx, output, *args)`, saves what `backward` needs.
        backward: `(ctx, *grads)`, gives a gradient per input. An unused output's grad is None.
        jvp: `(tangents, output, *args)`, gives a tangent, or None, per output.
    """

    def record(ctx: Any, call: _Call, *_: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.output_tangents = call.output_tangents
        setup_context(ctx, call.output, *call.args)
        return call.output

    def pull_back(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(grad is None for grad in grads):
            return (None,) * (1 + inputs)
        grad_inputs = backward(ctx, *grads)
        return (None, *grad_inputs) if inputs > 1 else (None, grad_inputs)

    def push_forward(ctx: Any, *_: Tensor | None) -> Any:
        return vars(ctx).pop("output_tangents")

    methods: dict[str, Any] = {"forward": record, "backward": pull_back, "jvp": push_forward}
    node: Any = type(
        operator.name.title().replace("_", ""),
        (private.SingleLevelFunction,),
        {name: staticmethod(method) for name, method in methods.items()},
    )

    def differentiate(keyset: private.KeySet, args: Sequence[Any]) -> Any:
        # The node only records. Inside it derivatives are off, for the outer transforms too.
        call = _Call(args, _run_below_autograd(operator, keyset, args))
        if any(map(_has_tangent, args[:inputs])):
            duals = [unpack_dual(tensor, level=_LEVEL) for tensor in args[:inputs]]
            tangents = [torch.zeros_like(p) if t is None else t.to(p.dtype) for p, t in duals]
            call.output_tangents = jvp(
                tangents, call.output, *(p for p, _ in duals), *args[inputs:]
            )
        with private.enable_single_level_autograd_function():
            return node.apply(call, *args[:inputs])

    _register_autograd_kernel(operator, inputs, differentiate)


def differentiate_as(operator: Operator, substitute: Callable[..., Any]) -> None:
    """Calls `substitute` in the operator's place when its first argument needs a derivative."""
    _register_autograd_kernel(operator, 1, lambda _, args: substitute(*args))


def register_no_derivative(operator: Operator) -> None:
    """For an operator whose results are integers."""
    _register_autograd_kernel(operator, 0, NotImplemented)


def register_vmap(operator: Operator, rule: Callable[..., Any]) -> None:
    """`rule(size, batched, *args)` gives outputs with the batch first.

    `batched` says which arguments have a batch dimension; it is their first.
    """

    def run(info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        batched = [isinstance(dim, int) for dim in in_dims]
        moved = [
            a.movedim(d, 0) if b else a for a, d, b in zip(args, in_dims, batched, strict=True)
        ]
        # Errors are about one sample, as the caller sees it.
        operator.rule(*map(_meta_sample, moved, batched))
        output = rule(info.batch_size, batched, *moved)
        return output, 0 if isinstance(output, Tensor) else (0,) * len(output)

    torch.library.register_vmap(operator.op, run, lib=LIBRARY)


def _meta_sample(arg: Any, batched: bool) -> Any:
    if not isinstance(arg, Tensor):
        return arg
    return torch.empty(arg.shape[1:] if batched else arg.shape, dtype=arg.dtype, device="meta")


def _register_autograd_kernel(
    operator: Operator, inputs: int, differentiate: Callable[..., Any]
) -> None:
    def kernel(keyset: private.KeySet, *args: Any) -> Any:
        for tensor in args[:inputs]:
            if (tensor.requires_grad and torch.is_grad_enabled()) or _has_tangent(tensor):
                return differentiate(keyset, args)
        return _run_below_autograd(operator, keyset, args)

    implement(operator.op, kernel, "Autograd", with_keyset=True)


def _has_tangent(tensor: Tensor) -> bool:
    # Compiled code enters a dual level unknown to forward_ad, so only the tensor can tell.
    return tensor.layout is torch.strided and torch._unpack_dual(tensor, _LEVEL)[1] is not None


def _run_below_autograd(operator: Operator, keyset: private.KeySet, args: Sequence[Any]) -> Any:
    with private.below_autograd():
        if keyset.raw_repr() == private.PLAIN_CPU:  # spares a tiny call its second dispatch
            return operator.run_on_cpu(*args)
        return operator.op.redispatch(keyset & private.AFTER_AUTOGRAD, *args)
