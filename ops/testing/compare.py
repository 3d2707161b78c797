"""Compares a tensor with an oracle's array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

# torch.testing's (rtol, atol).
_TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
# The allowed error of a sum, relative to the total magnitude of its terms. 16-bit terms are also
# added in float32.
_SUM_ERROR, _FLOAT64_SUM_ERROR = 5e-6, 1e-14


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Converts a tensor exactly. NumPy has no bfloat16 or complex32, so those are widened."""
    wider = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
    return tensor.detach().cpu().to(wider.get(tensor.dtype, tensor.dtype)).numpy(force=True)


def as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def assert_same(actual: Tensor, expected: Any, *, exact: bool, magnitudes: Any = None) -> None:
    """Asserts that `actual` matches the array `expected`. NaN equals NaN.

    If `exact`, values must be equal, and 0.0 differs from -0.0. Otherwise torch's tolerance
    applies. Devices add in different orders, so a sum may also be off by a fraction of
    `magnitudes`, the total of its terms' absolute values.
    """
    got = actual.detach().cpu()
    wanted = torch.from_numpy(np.array(expected, order="C"))
    if wanted.is_floating_point() and not (got.is_floating_point() or got.is_complex()):
        raise AssertionError(f"the result is {got.dtype}, but the oracle's is {wanted.dtype}")
    got, want = as_real(got), as_real(wanted.to(got.dtype))
    rtol, atol = (0, 0) if exact else _TOLERANCES.get(got.dtype, (0, 0))
    if rtol and magnitudes is not None and got.shape == want.shape:
        share = _FLOAT64_SUM_ERROR if got.dtype is torch.float64 else _SUM_ERROR
        slack = share * as_real(torch.from_numpy(np.array(magnitudes))).nan_to_num(posinf=0)
        near = (got.double() - want.double()).abs() <= slack + atol + rtol * want.double().abs()
        got = torch.where(near & want.isfinite(), want, got)
    torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)
    if exact and got.is_floating_point() and (got.signbit() != want.signbit())[got == 0].any():
        raise AssertionError("a zero has the wrong sign")


def assert_alike(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Asserts that two runs of one operator gave exactly the same values."""
    got, want = ([tensor.detach().cpu() for tensor in run] for run in (actual, expected))
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def assert_near(actual: Sequence[Tensor], expected: Sequence[Tensor], share: float = 1e-5) -> None:
    """Asserts that no error exceeds `share` times the largest expected magnitude."""
    for got, want in zip(actual, expected, strict=True):
        got, want = (as_real(tensor.detach().cpu()).double() for tensor in (got, want))
        largest = float(want.abs().max()) if want.numel() else 0.0
        torch.testing.assert_close(got, want, rtol=0, atol=share * largest)
