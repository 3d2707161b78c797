"""Implements vmap with the operator's own rule, with its reference, or one sample at a time."""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from ascend_ops.library import private
from ascend_ops.library.definition import Definition
from ascend_ops.library.nested import map_tensors, replace_tensors, tensors_in
from ascend_ops.library.shortcut import kept_apart, shapes_of, speed
from ascend_ops.library.signature import Call

_dtype_of = attrgetter("dtype")


class Batching:
    """Implements `Operator.vmap`. `detach` detaches the tensors that get no gradient."""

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
        self._last_valid: Any = None  # shapes, dtypes and settings of the last validated call

    def run(self, call: Call) -> Any:
        """Runs a call as the kernel for the dispatcher's vmap key."""
        operator, level = self._operator, private.transform_level()
        assert level is not None
        with private.without_vmap():
            size, batched, call = self._unwrapped(call, level)
            if not batched:  # only an outer vmap has a batch here
                return operator.dispatch(*call)
            arguments = operator.signature.named(call)
            sample = _sample_results(operator, batched, arguments)  # so errors describe one sample
            if self._rule and not self._unhandled(call):
                results = self._rule(size, batched, *call)
            else:
                try:
                    results = _by_reference(operator, self._detach, batched, arguments, sample)
                except RuntimeError:  # vmap cannot follow a reference that branches on its data
                    results = sample_by_sample(operator, size, batched, arguments)
        return _wrapped(results, level)

    def run_directly(self, call: Call, level: int) -> Any:
        """Does what `run` does without the dispatcher. Returns None if the rule cannot be used.

        As torch does for an `autograd.Function`, it leaves the vmap while the rule runs.
        """
        if not self._rule or self._unhandled(call):
            return None
        signature = self._operator.signature
        tensors: list[Tensor] = []
        if (shapes := shapes_of(signature.tensors_of(call), tensors)) is None:
            return None
        try:
            kind = hash(shapes), shapes, [*map(_dtype_of, tensors)], signature.settings_of(call)
        except TypeError:  # a size is symbolic, and comparing it would constrain it
            return None
        transform = speed.leave_transform()
        try:
            size, batched, call = self._unwrapped(call, level)
            if not batched:  # which also holds if the transform is not a vmap
                return None
            if kind != self._last_valid:
                _sample_results(self._operator, batched, signature.named(call))
                self._last_valid = *kind[:-1], kept_apart(kind[-1])
            results = self._rule(size, batched, *call)
        finally:
            speed.resume_transform(transform)
        return _wrapped(results, level)

    def _unwrapped(self, call: Call, level: int) -> tuple[int, set[str], Call]:
        """Returns the batch size, the batched arguments' names, and the call with batches first."""
        signature, size, batched, values = self._operator.signature, 0, set(), list(call)
        for position in signature.tensor_positions:
            value = call[position]
            if isinstance(value, Tensor):
                tensor, dim = private.unwrap_batched(value, level)
                if dim is None:
                    continue
                size = tensor.shape[dim]
                values[position] = _batch_first(tensor, dim, size)
            else:
                pairs = [private.unwrap_batched(tensor, level) for tensor in tensors_in(value)]
                if not (sizes := [tensor.shape[dim] for tensor, dim in pairs if dim is not None]):
                    continue
                size = sizes[0]
                values[position] = replace_tensors(value, [_batch_first(*p, size) for p in pairs])
            batched.add(signature.names[position])
        return size, batched, tuple(values)


def _wrapped(results: Any, level: int) -> Any:
    if type(results) is Tensor:
        return private.wrap_batched(results, 0, level)
    return map_tensors(lambda result: private.wrap_batched(result, 0, level), results)


def sample_by_sample(
    operator: Definition, size: int, batched: Collection[str], arguments: dict[str, Any]
) -> Any:
    """Calls the operator on each sample, and stacks the results."""
    if size == 0:
        like = tensors_in(list(arguments.values()))[0]
        sample = _sample_results(operator, batched, arguments)
        return map_tensors(lambda out: like.new_empty(0, *out.shape, dtype=out.dtype), sample)

    columns = [
        _samples_of(value, size) if name in batched else [value] * size
        for name, value in arguments.items()
    ]
    results = []
    for call in zip(*columns, strict=True):
        args, kwargs = operator.signature.split(call)
        results.append(operator.fast_call(*args, **kwargs))
    if isinstance(results[0], Tensor):
        return torch.stack(results)
    return replace_tensors(
        results[0], map(torch.stack, zip(*map(tensors_in, results), strict=True))
    )


def _samples_of(value: Any, size: int) -> Sequence[Any]:
    if isinstance(value, Tensor):
        return value.unbind()
    parts = [tensor.unbind() for tensor in tensors_in(value)]
    return [replace_tensors(value, [part[index] for part in parts]) for index in range(size)]


def run_in_older_vmap(operator: Definition, call: Call) -> Any:
    """Runs a call under the legacy vmap, which `is_grads_batched` and `vectorize=True` use.

    That vmap's own fallback loop rejects lists of tensors.
    """
    level, size = private.older_vmap_level(tensors_in(call))
    samples = map_tensors(lambda tensor: private.without_older_vmap(tensor, level, size), call)
    signature = operator.signature
    results = sample_by_sample(operator, size, signature.tensors, signature.named(samples))
    return map_tensors(lambda result: private.with_older_vmap(result, level), results)


def _batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    if dim is None:
        return tensor.expand(size, *tensor.shape)
    return tensor.movedim(dim, 0) if dim else tensor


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
    # Copy, because results must be new tensors and a reference may return its input.
    return replace_tensors(sample, (value.to(out.dtype, copy=True) for value, out in values))
