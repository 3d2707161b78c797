"""complex: join real and imaginary parts."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops import _cpu, meta
from ascend_ops._arguments import check_tensor
from ascend_ops._folding import as_matrix, exceeds_npu_rank
from ascend_ops._operator import Operator, implement
from ascend_ops._torch_private import without_autocast
from ascend_ops._transforms import register_derivatives, register_vmap
from ascend_ops.meta.checks import known
from ascend_ops.var_mean import VAR_MEAN


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """``real + imag * 1j``, keeping every bit of both parts: -0.0, infinities and NaN too.

    Args:
        real: float16, float32 or float64. Under autocast, 16-bit parts become float32.
        imag: of the same dtype and device. The two broadcast as in NumPy.

    Returns:
        complex32, complex64 or complex128, laid out like the first part that is not broadcast.
    """
    check_tensor("complex", "real", real)
    check_tensor("complex", "imag", imag)
    return COMPLEX.op(real, imag)


def reference(real: Tensor, imag: Tensor) -> Tensor:
    pairs = torch.stack(torch.broadcast_tensors(real, imag), dim=-1)
    return torch.view_as_complex(pairs.contiguous())


COMPLEX = Operator("complex(Tensor real, Tensor imag) -> Tensor", meta.complex, reference)


@COMPLEX.cpu_kernel
def _on_cpu(out: Tensor, real: Tensor, imag: Tensor) -> None:
    _cpu.kernels.complex.default(_cpu.width, torch.view_as_real(out), real, imag)


def _setup_context(ctx: Any, output: Tensor, real: Tensor, imag: Tensor) -> None:
    ctx.shapes = real.shape, imag.shape


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    return _sum_to_size(grad.real, ctx.shapes[0]), _sum_to_size(grad.imag, ctx.shapes[1])


def _sum_to_size(grad: Tensor, shape: Sequence[int]) -> Tensor:
    padded = [1] * (grad.dim() - len(shape)) + list(shape)
    dims = [
        d for d, size in enumerate(padded) if known(size == 1) and not known(grad.shape[d] == 1)
    ]
    if exceeds_npu_rank(grad):
        return as_matrix(grad, dims).sum(1).view(shape)
    if not dims or not grad.is_cpu:
        return grad.sum_to_size(shape)
    # By way of var_mean, because the last bits of torch's sums depend on the thread count.
    mean = VAR_MEAN.op(grad.double(), dims, 0.0, False)[1]
    count = torch.full_like(mean, math.prod(grad.shape[d] for d in dims))
    return torch.where(count > 0, mean * count, 0).to(grad.dtype).reshape(shape)


def _jvp(tangents: Sequence[Tensor], *_: Tensor) -> Tensor:
    return COMPLEX.op(*tangents)


def _vmap(size: int, batched: Sequence[bool], *parts: Tensor) -> Tensor:
    samples = [part if mapped else part[None] for part, mapped in zip(parts, batched, strict=True)]
    rank = max(part.dim() for part in samples)
    return COMPLEX.op(*(part[(slice(None), *[None] * (rank - part.dim()))] for part in samples))


def _under_autocast(*parts: Tensor) -> Tensor:
    # There is no complex bfloat16, and few operators take complex32.
    with without_autocast():
        halves = (torch.float16, torch.bfloat16)
        return COMPLEX.op(*(part.float() if part.dtype in halves else part for part in parts))


register_derivatives(COMPLEX, setup_context=_setup_context, backward=_backward, jvp=_jvp, inputs=2)
register_vmap(COMPLEX, _vmap)
for _backend in ("CPU", "CUDA", "MPS", "XPU", "PrivateUse1"):
    implement(COMPLEX.op, _under_autocast, f"Autocast{_backend}")
