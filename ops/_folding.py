"""Differentiable reshapes past the limits of torch_npu's operators: rank 8, and no complex32."""

import itertools
import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops._operator import Operator
from ascend_ops._transforms import register_derivatives, register_vmap
from ascend_ops.meta.checks import known

NPU_MAX_RANK = 8  # of a tensor in any aclnn call


def exceeds_npu_rank(tensor: Tensor) -> bool:
    """Whether stock operators can only view `tensor`, so that it has to be folded for them."""
    return tensor.dim() > NPU_MAX_RANK and tensor.device.type == "npu"


def as_matrix(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    """`tensor` as [everything else, `dims`], at any rank on any device."""
    others = [d for d in range(tensor.dim()) if d not in dims]
    sizes = [math.prod(tensor.shape[d] for d in group) for group in (others, dims)]
    return reshape_any(tensor.permute([*others, *dims]), sizes)


def from_matrix(matrix: Tensor, shape: Sequence[int], dims: Sequence[int]) -> Tensor:
    """Undoes `as_matrix` for a tensor of this shape, and leaves it contiguous."""
    order = [*(d for d in range(len(shape)) if d not in dims), *dims]
    unfolded = matrix.reshape([shape[d] for d in order])
    return DENSE_COPY.op(unfolded.permute([order.index(d) for d in range(len(shape))]))


def reshape_any(input: Tensor, sizes: Sequence[int]) -> Tensor:
    """`input.reshape(sizes)`, also where torch_npu cannot make the copy."""
    is_npu_complex32 = input.dtype is torch.complex32 and input.device.type == "npu"
    if (is_npu_complex32 or exceeds_npu_rank(input)) and not _can_view(input, sizes):
        # torch_npu can neither copy these nor resolve their lazy conjugation.
        input = DENSE_COPY.op(input.conj()).conj() if input.is_conj() else DENSE_COPY.op(input)
    return input.reshape(sizes)


def _can_view(input: Tensor, sizes: Sequence[int]) -> bool:
    """Whether a new dimension ends wherever the input's strides jump."""
    if known(input.numel() == 0):
        return True
    ends = list(itertools.accumulate(reversed(sizes), operator.mul))
    dims = [dim for dim in zip(input.shape, input.stride(), strict=True) if not known(dim[0] == 1)]
    elements = 1
    for (size, stride), (_, outer_stride) in itertools.pairwise(reversed(dims)):
        elements *= size
        if not known(outer_stride == size * stride) and not any(known(n == elements) for n in ends):
            return False
    return True


# A contiguous copy, for the tensors that torch_npu's own copy refuses.
DENSE_COPY = Operator(
    "dense_copy(Tensor input) -> Tensor",
    lambda input: input.new_empty(input.shape),
    lambda input: input,
)
register_derivatives(
    DENSE_COPY,
    setup_context=lambda *_: None,
    backward=lambda ctx, grad: grad,
    jvp=lambda tangents, *_: DENSE_COPY.op(*tangents),
)
register_vmap(DENSE_COPY, lambda size, batched, input: DENSE_COPY.op(input))
