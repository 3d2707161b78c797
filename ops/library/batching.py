"""vmap, by the operator's own rule, by the reference, or one sample at a time."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import private
from ascend_ops.library.definition import Definition
from ascend_ops.library.nested import map_tensors, replace_tensors, tensors_in, values_at_tensors
from ascend_ops.library.signature import Call


class Batching:
    """See `Operator.vmap`. `detach` cuts off from autograd the tensors that get no gradient."""

    def __init__(
        self,
        operator: Definition,
        detach: Callable[[Call], Call],
        rule: Callable[..., Any] | None = None,
    ) -> None:
        signature = operator.signature
        self._operator, self._detach = operator, detach
        self._rule = rule and signature.adapt("the vmap rule", rule, leading=2)
        self._unhandled = signature.unhandled_argument_finder(
            signature.names_taken_by(rule, 2) if rule else []
        )

    def run(self, call: Call) -> Any:
        return private.call_vmap_rule(self._unwrapped, self._operator.dispatch, call)

    def _unwrapped(self, info: Any, in_dims: Sequence[Any], *call: Any) -> tuple[Any, Any]:
        operator, size = self._operator, info.batch_size
        arguments, batched = operator.signature.named(call), set()
        for (name, value), dims in zip(arguments.items(), in_dims, strict=True):
            pairs = list(zip(tensors_in(value), values_at_tensors(value, dims), strict=True))
            if any(dim is not None for _, dim in pairs):
                batched.add(name)
                arguments[name] = replace_tensors(
                    value, (_batch_first(*pair, size) for pair in pairs)
                )
        call = tuple(arguments.values())
        sample = _sample_results(operator, batched, arguments)  # errors speak of one sample
        if self._rule and not self._unhandled(call):
            results = self._rule(size, batched, *call)
        else:
            try:
                results = _by_reference(operator, self._detach, batched, arguments, sample)
            except RuntimeError:  # vmap cannot follow a reference that branches on its data
                results = sample_by_sample(operator, size, batched, arguments)
        return results, map_tensors(lambda _: 0, results)


def sample_by_sample(
    operator: Definition, size: int, batched: Collection[str], arguments: dict[str, Any]
) -> Any:
    """The operator's results for each sample, stacked."""
    if size == 0:
        like = tensors_in(list(arguments.values()))[0]
        sample = _sample_results(operator, batched, arguments)
        return map_tensors(lambda out: like.new_empty(0, *out.shape, dtype=out.dtype), sample)

    def run(index: int) -> Any:
        return operator.dispatch(*_map_batched(lambda t: t[index], batched, arguments))

    results = list(map(run, range(size)))
    return replace_tensors(
        results[0], map(torch.stack, zip(*map(tensors_in, results), strict=True))
    )


def run_in_older_vmap(operator: Definition, call: Call) -> Any:
    """`is_grads_batched` and `vectorize=True` use it, and its own loop refuses lists of tensors."""
    level, size = private.older_vmap_level(tensors_in(call))
    samples = map_tensors(lambda tensor: private.without_older_vmap(tensor, level, size), call)
    signature = operator.signature
    results = sample_by_sample(operator, size, signature.tensors, signature.named(samples))
    return map_tensors(lambda result: private.with_older_vmap(result, level), results)


def _batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def _map_batched(
    function: Callable[[Tensor], Any], batched: Collection[str], arguments: dict[str, Any]
) -> Call:
    return tuple(
        map_tensors(function, value) if name in batched else value
        for name, value in arguments.items()
    )


def _sample_results(
    operator: Definition, batched: Collection[str], arguments: dict[str, Any]
) -> Any:
    def meta(tensor: Tensor, first: int = 0) -> Tensor:
        return torch.empty(tensor.shape[first:], dtype=tensor.dtype, device="meta")

    return operator.rule(*map_tensors(meta, _map_batched(lambda t: meta(t, 1), batched, arguments)))


def _by_reference(
    operator: Definition,
    detach: Callable[[Call], Call],
    batched: Collection[str],
    arguments: dict[str, Any],
    sample: Any,
) -> Any:
    def run(mapped: list[Tensor]) -> list[Tensor]:
        remaining = iter(mapped)
        call = _map_batched(lambda _: next(remaining), batched, arguments)
        return operator.reference_like(sample, detach(call))

    mapped = tensors_in([value for name, value in arguments.items() if name in batched])
    with private.with_vmap():
        values = zip(torch.vmap(run)(mapped), tensors_in(sample), strict=True)
    # Copies, because results are new tensors and a reference may give back its input.
    return replace_tensors(sample, (value.to(out.dtype, copy=True) for value, out in values))
