"""complex on the NPU."""

import torch
from torch import Tensor

from ascend_ops._folding import NPU_MAX_RANK
from ascend_ops.complex import COMPLEX
from ascend_ops.npu import chips
from ascend_ops.npu._copy import copy_any
from ascend_ops.npu._kernel import npu_kernel
from ascend_ops.npu._launcher import aclnn


@npu_kernel(COMPLEX, "complex", "real")
def _on_npu(out: Tensor, real: Tensor, imag: Tensor) -> None:
    if out.numel() == 0:
        return
    if real.dtype is torch.float16 and not chips.current_chip().complex32:
        for target, part in zip(torch.view_as_real(out).unbind(-1), (real, imag), strict=True):
            copy_any(target, part)
    elif out.dim() > NPU_MAX_RANK:
        aclnn().complex(_flat(out), _flat_like(out, real), _flat_like(out, imag))
    elif out.is_contiguous():
        aclnn().complex(out, real, imag)
    else:
        # CANN documents no strided writes of complex values, so walk in the order of `out`.
        order = sorted(range(out.dim()), key=out.stride, reverse=True)
        aclnn().complex(
            *(t[(None,) * (out.dim() - t.dim())].permute(order) for t in (out, real, imag))
        )


def _flat(dense: Tensor) -> Tensor:
    return dense.as_strided([dense.numel()], [1])


def _flat_like(out: Tensor, part: Tensor) -> Tensor:
    """The values of `part` in the order in which `out` stores them."""
    if (part.shape, part.stride()) == (out.shape, out.stride()):
        return _flat(part)
    spread = part.new_empty_strided(out.shape, out.stride())
    copy_any(spread, part)
    return _flat(spread)
