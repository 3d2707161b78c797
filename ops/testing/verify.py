"""Runs the table's calls on a device, and raises AssertionError on any departure from it."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascend_ops.testing.table import BadCall, Call, Row, normal


def verify_sample(row: Row, sample: Call, device: torch.device | str = "cpu") -> None:
    """Values and gradients against the oracle, layout against meta tensors, inputs unchanged."""
    expected, pull_back = row.oracle(*sample.map(to_numpy).args, **sample.kwargs)
    call = sample.to(device)
    outputs = run(row, call)
    for output, values in zip(outputs, expected, strict=True):
        assert_same(output, values, exact=row.exact)
        if output.device != call.args[0].device:
            raise AssertionError(f"the result is on {output.device}, not {device}")
    if pull_back is not None:
        _verify_layouts(row, sample, outputs)
        if call.args[0].is_floating_point():
            _verify_gradients(row, call, expected, pull_back)
    for after, before in zip(call.args, sample.args, strict=True):
        if isinstance(after, Tensor):
            assert_same(after, to_numpy(before), exact=True)


def verify_bad_call(row: Row, bad: BadCall, device: torch.device | str = "cpu") -> None:
    try:
        run(row, bad.call.to(device))
    except bad.error as error:
        if not re.match(rf"{row.name}: .*{bad.mentions}", str(error)):
            raise AssertionError(f"expected {bad.mentions!r} in the message: {error}") from error
    else:
        raise AssertionError(f"expected {bad.error.__name__}, got a result")


def run(row: Row, call: Call) -> tuple[Tensor, ...]:
    output = row.function(*call.args, **call.kwargs)
    return output if isinstance(output, tuple) else (output,)


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Exactly; NumPy has no bfloat16 or complex32, so those widen."""
    wider = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
    return tensor.detach().cpu().to(wider.get(tensor.dtype, tensor.dtype)).numpy()


def assert_same(actual: Tensor, expected: Any, *, exact: bool) -> None:
    """NaN equals NaN. If `exact`, 0.0 differs from -0.0; if not, torch's tolerance applies."""
    got = actual.detach().cpu()
    want = torch.from_numpy(np.array(expected, order="C")).to(got.dtype)
    if got.is_complex():
        got, want = torch.view_as_real(got), torch.view_as_real(want)
    tolerance = 0 if exact else None
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    if exact and (got.signbit() != want.signbit())[got == 0].any():
        raise AssertionError("a zero has the wrong sign")


def _verify_layouts(row: Row, sample: Call, outputs: tuple[Tensor, ...]) -> None:
    def layout(tensor: Tensor) -> tuple[Any, ...]:
        strides = [s for s, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
        return tensor.shape, tensor.dtype, strides if tensor.numel() else []

    # The other tensors, boxes and shapes, may stay on the CPU.
    on_meta = sample.with_inputs(sample.to("meta").args[: row.differentiable])
    for real, meta in zip(outputs, run(row, on_meta), strict=True):
        if layout(real) != layout(meta):
            raise AssertionError(f"the result is {layout(real)}, but on meta {layout(meta)}")


def _verify_gradients(row: Row, call: Call, expected: list[np.ndarray], pull_back: Any) -> None:
    inputs = [tensor.detach().requires_grad_() for tensor in call.args[: row.differentiable]]
    outputs = run(row, call.with_inputs(inputs))
    for output, values in zip(outputs, expected, strict=True):
        assert_same(output, values, exact=row.exact)
    seeds = [_seed_for(output, seed) for seed, output in enumerate(outputs, 1)]
    grads = torch.autograd.grad(outputs, inputs, [seed.to(inputs[0].device) for seed in seeds])
    wanted = pull_back(*map(to_numpy, seeds))
    for grad, values in zip(grads, wanted, strict=True):
        assert_same(grad, values, exact=False)


def _seed_for(output: Tensor, seed: int) -> Tensor:
    pairs = normal(*output.shape, 2, dtype=output.dtype.to_real(), seed=seed)
    return torch.view_as_complex(pairs) if output.is_complex() else pairs[..., 0].contiguous()
