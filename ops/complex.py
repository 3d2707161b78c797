"""complex: join real and imaginary parts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator, check_tensor, cpu, fx_node, has_proxy
from ascend_ops.library.shortcut import can_skip_dispatcher
from ascend_ops.meta.checks import known
from ascend_ops.shared.ordered_sum import ORDERED_SUM


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Returns ``real + imag * 1j``, keeping every bit of both parts, even -0.0, inf and NaN.

    Args:
        real: the real part, in float16, float32 or float64. Under autocast, 16-bit parts become
            float32.
        imag: the imaginary part, with the same dtype and device. The parts broadcast as in NumPy.

    Returns:
        A complex32, complex64 or complex128 tensor. It has the memory layout of the first part that
        is not broadcast.
    """
    if has_proxy(real, imag):
        return fx_node(complex, real, imag)
    check_tensor("complex", "real", real)
    check_tensor("complex", "imag", imag)
    return COMPLEX.fast_call(real, imag)


def reference(real: Tensor, imag: Tensor) -> Tensor:
    pairs = torch.stack(torch.broadcast_tensors(real, imag), dim=-1)
    return torch.view_as_complex(pairs.contiguous())


COMPLEX = Operator(
    "ascend_ops::complex(Tensor real, Tensor imag) -> Tensor", meta.complex, reference
)
COMPLEX.reuses_memory = True


@COMPLEX.cpu_kernel
def _on_cpu(out: Tensor, real: Tensor, imag: Tensor) -> None:
    cpu.kernels.complex(cpu.width, out, real, imag)


def _backward(
    grad: Tensor, real_shape: Sequence[int], imag_shape: Sequence[int], needs_grad: Sequence[bool]
) -> list[Tensor | None]:
    return [
        _sum_to_size(grad.real, real_shape) if needs_grad[0] else None,
        _sum_to_size(grad.imag, imag_shape) if needs_grad[1] else None,
    ]


def _sum_to_size(grad: Tensor, shape: Sequence[int]) -> Tensor:
    if can_skip_dispatcher(grad) and grad.shape == shape:
        return grad
    padded = [1] * (grad.dim() - len(shape)) + list(shape)
    dims = [
        d for d, size in enumerate(padded) if known(size == 1) and not known(grad.shape[d] == 1)
    ]
    return (ORDERED_SUM.op(grad, dims) if dims else grad).view(shape)


COMPLEX.derivatives(
    ["real", "imag"],
    save=lambda _, real, imag: {"real_shape": real.shape, "imag_shape": imag.shape},
    backward=_backward,
    jvp=lambda tangents, _: COMPLEX.op(*tangents),
)


@COMPLEX.vmap
def _vmap(size: int, batched: set[str], real: Tensor, imag: Tensor) -> Any:
    """Pads a batched part to the rank of the other. An unbatched part broadcasts as it is."""
    missing = imag.dim() - ("imag" in batched) - real.dim() + ("real" in batched)
    if missing > 0 and "real" in batched:
        real = real[(slice(None), *[None] * missing)]
    elif missing < 0 and "imag" in batched:
        imag = imag[(slice(None), *[None] * -missing)]
    return COMPLEX.fast_call(real, imag)


@COMPLEX.autocast
def _under_autocast(real: Tensor, imag: Tensor) -> Any:
    # There is no complex bfloat16, and few operators take complex32.
    halves = (torch.float16, torch.bfloat16)
    return COMPLEX.op(*(part.float() if part.dtype in halves else part for part in (real, imag)))
