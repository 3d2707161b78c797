"""Runs one of the table's calls on a device, and raises AssertionError if it misbehaves."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ascend_ops.testing.compare import assert_same, to_numpy
from ascend_ops.testing.table import (
    BadCall,
    Call,
    Device,
    Expected,
    Row,
    copy_to,
    is_inexact,
    normal,
)


def verify_sample(row: Row, sample: Call, device: Device = "cpu") -> None:
    """Checks one sample of a row on `device`.

    Values and gradients must match the oracle, layouts must match those on meta tensors, and the
    inputs must be unchanged.
    """
    _verify_against(_Answer(row, sample), sample, device)


def verify_shared_sample(row: Row, sample: Call, device: Device) -> None:
    """Works like `verify_sample`, but caches the oracle's result. The sample must not change."""
    if sample not in _ANSWERS or _ANSWERS[sample].row is not row:
        _ANSWERS[sample] = _Answer(row, sample)
    _verify_against(_ANSWERS[sample], sample, device)


def _verify_against(answer: "_Answer", sample: Call, device: Device) -> None:
    row, call = answer.row, sample.to(device)
    outputs = row.run(call)
    answer.verify_outputs(outputs)
    for output in outputs:
        if output.device != call.tensors[0].device:
            raise AssertionError(f"the result is on {output.device}, not {device}")
    if not row.sized_by_data:
        _verify_on_meta(row, sample, outputs)
    if row.inputs(sample):
        outputs, grads = differentiate(row, call)
        answer.verify_outputs(outputs)
        answer.verify_gradients(outputs, grads)
    for after, before in zip(call.tensors, sample.tensors, strict=True):
        assert_same(after, to_numpy(before), exact=True)


def verify_outputs(row: Row, sample: Call, outputs: Sequence[Tensor]) -> None:
    """Compares `outputs` from elsewhere, such as an exported graph, with the oracle's results."""
    _Answer(row, sample).verify_outputs(outputs)


def verify_bad_call(row: Row, bad: BadCall, device: Device = "cpu") -> None:
    refusal(row, replace(bad, call=bad.call.to(device)))


def refusal(row: Row, bad: BadCall) -> str:
    """Runs the bad call without moving its tensors, checks the error, and returns its message."""
    try:
        row.run(bad.call)
    except bad.error as error:
        if not re.match(rf"(\w+::)?{row.name}: .*{bad.mentions}", str(error)):
            raise AssertionError(
                f"expected '{row.name}: ' and then {bad.mentions!r} in the message: {error}"
            ) from error
        return str(error)
    raise AssertionError(f"expected {bad.error.__name__}, got a result")


def trainable(row: Row, call: Call) -> tuple[Call, list[Tensor]]:
    """Returns the call with its differentiable tensors replaced by leaves, and those leaves."""
    tensors = [tensor.detach() for tensor in call.tensors]
    return call.with_tensors(tensors), [tensors[i].requires_grad_() for i in row.inputs(call)]


def differentiate(row: Row, call: Call) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Returns the outputs, and the input gradients for the output gradients from `seeds_for`."""
    call, leaves = trainable(row, call)
    outputs = row.run(call)
    if not leaves:
        return outputs, ()
    ends = [output for output in outputs if is_inexact(output)]
    # Match the result's layout, or compiled code would first copy a seed with a stock operator.
    seeds = [
        copy_to(torch.empty_like(end, device="cpu").copy_(seed), end.device)
        for end, seed in zip(ends, seeds_for(ends), strict=True)
    ]
    return outputs, torch.autograd.grad(ends, leaves, seeds)


def seeds_for(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Returns a repeatable gradient, on the CPU, for each output that can have one."""

    def seed_for(output: Tensor, seed: int) -> Tensor:
        pairs = normal(*output.shape, 2, dtype=output.dtype.to_real(), seed=seed)
        return torch.view_as_complex(pairs) if output.is_complex() else pairs[..., 0].contiguous()

    return [seed_for(end, seed) for seed, end in enumerate(filter(is_inexact, outputs), 1)]


def assert_same_layouts(real: Sequence[Tensor], traced: Sequence[Tensor], kind: str) -> None:
    def layout(tensor: Tensor) -> tuple[Any, ...]:
        strides = [s for s, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
        return tensor.shape, tensor.dtype, strides if tensor.numel() else []

    for output, other in zip(real, traced, strict=True):
        if layout(output) != layout(other):
            raise AssertionError(f"the result is {layout(output)}, but on {kind} {layout(other)}")


def _verify_on_meta(row: Row, sample: Call, outputs: Sequence[Tensor]) -> None:
    first, *rest = sample.tensors
    # A view's other tensors hold sizes, which cannot be read from a meta tensor.
    tensors = [copy_to(first, "meta"), *(t if row.view else copy_to(t, "meta") for t in rest)]
    assert_same_layouts(outputs, row.run(sample.with_tensors(tensors)), "meta")


class _Answer:
    """The oracle's result for one call."""

    def __init__(self, row: Row, sample: Call) -> None:
        arrays = sample.map(to_numpy)
        self.row, self.exact = row, row.exact
        self._gradients: dict[str, tuple[Any, Any]] = {}
        self.outputs, self.pull_back = row.oracle(*arrays.args, **arrays.kwargs)
        sizes: Expected = (
            row.magnitudes(*arrays.args, **arrays.kwargs) if row.magnitudes else ([], None)
        )
        self.magnitudes, self.pull_back_magnitudes = sizes

    def verify_outputs(self, outputs: Sequence[Tensor]) -> None:
        _assert_all_same(outputs, self.outputs, self.magnitudes, self.exact)

    def verify_gradients(self, outputs: Sequence[Tensor], grads: Sequence[Tensor]) -> None:
        if not self.pull_back:
            return
        kind = repr([(output.shape, output.dtype) for output in outputs])  # fixes the seeds
        if kind not in self._gradients:
            seeds = list(map(to_numpy, seeds_for(outputs)))
            magnitudes = self.pull_back_magnitudes and self.pull_back_magnitudes(*seeds)
            self._gradients[kind] = self.pull_back(*seeds), magnitudes
        _assert_all_same(grads, *self._gradients[kind], exact=False)


_ANSWERS: WeakKeyDictionary[Call, _Answer] = WeakKeyDictionary()


def _assert_all_same(actual: Sequence[Tensor], expected: Any, magnitudes: Any, exact: bool) -> None:
    wanted = arrays_in(expected)
    if len(actual) != len(wanted):
        raise AssertionError(f"got {len(actual)} tensors, but the oracle gives {len(wanted)}")
    sizes = arrays_in(magnitudes) or [None] * len(wanted)
    for tensor, values, size in zip(actual, wanted, sizes, strict=True):
        assert_same(tensor, values, exact=exact, magnitudes=size)


def arrays_in(value: Any) -> list[Any]:
    """Flattens an oracle's nested lists of arrays, and drops the None of an absent tensor."""
    if isinstance(value, (list, tuple)):
        return [array for item in value for array in arrays_in(item)]
    return [] if value is None else [value]
