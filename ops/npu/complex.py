"""complex on the NPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops.complex import COMPLEX
from ascend_ops.library import Aclnn
from ascend_ops.library.chips import current_chip
from ascend_ops.meta.complex import PART_DTYPES
from ascend_ops.npu.chips import ALL_BUT_310B
from ascend_ops.shared.folding import MAX_RANK, as_matrix, copy_any
from ascend_ops.shared.ordered_sum import ORDERED_SUM

_COMPLEX = Aclnn("aclnnComplex", "Tensor real, Tensor imag, Tensor out")


def _lacks_complex32(real: Tensor) -> str | None:
    if real.dtype is torch.float16 and current_chip().name in ("910", "310P"):
        return "this chip's aclnnComplex makes no complex32"
    return None


@COMPLEX.route(
    "aclnn", chips=ALL_BUT_310B, dtypes=PART_DTYPES, uses=_COMPLEX, declines=_lacks_complex32
)
def _by_aclnn(out: Tensor, real: Tensor, imag: Tensor) -> None:
    if out.numel() == 0:
        return
    if out.dim() > MAX_RANK:
        _COMPLEX(_flat_like(out, real), _flat_like(out, imag), _flat(out))
    elif out.is_contiguous():
        _COMPLEX(real, imag, out)
    else:
        # CANN documents no strided writes of complex values, so permute to the order of `out`.
        order = sorted(range(out.dim()), key=out.stride, reverse=True)
        _COMPLEX(*(t[(None,) * (out.dim() - t.dim())].permute(order) for t in (real, imag, out)))


@COMPLEX.route("stock", dtypes=PART_DTYPES)
def _by_copies(out: Tensor, real: Tensor, imag: Tensor) -> None:
    for target, part in zip(torch.view_as_real(out).unbind(-1), (real, imag), strict=True):
        copy_any(target, part)


@ORDERED_SUM.route("stock", chips=ALL_BUT_310B)
def _sum(out: Tensor, input: Tensor, dims: Sequence[int]) -> None:
    if input.dim() > MAX_RANK:
        input, out, dims = as_matrix(input, dims), out.view(-1, 1), [1]
    torch.sum(input, list(dims), keepdim=True, out=out)


def _flat(dense: Tensor) -> Tensor:
    return dense.as_strided([dense.numel()], [1])


def _flat_like(out: Tensor, part: Tensor) -> Tensor:
    """Returns the values of `part`, flattened in the memory order of `out`."""
    if (part.shape, part.stride()) == (out.shape, out.stride()):
        return _flat(part)
    spread = part.new_empty_strided(out.shape, out.stride())
    copy_any(spread, part)
    return _flat(spread)
