"""Works around two limits of torch_npu's operators: at most 8 dimensions, and no complex32."""

import itertools
import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops.library import Operator
from ascend_ops.meta.checks import known

MAX_RANK = 8  # the most dimensions that a tensor may have in an aclnn call

# A contiguous copy, for the tensors that torch_npu's own copy refuses.
DENSE_COPY = Operator(
    "ascend_ops::dense_copy(Tensor input) -> Tensor",
    lambda input: input.new_empty(input.shape),
    lambda input: input,
    known_as=["reshape"],
)
DENSE_COPY.derivatives(
    ["input"], backward=lambda grad: grad, jvp=lambda tangent, _: DENSE_COPY.op(tangent)
)
DENSE_COPY.vmap(lambda size, batched, input: DENSE_COPY.op(input))


def copy_any(target: Tensor, input: Tensor) -> None:
    """Does `target.copy_(input)`, in one launch unless over 8 dimensions remain after merging."""
    if input.is_complex():
        target, input = torch.view_as_real(target), torch.view_as_real(input)
    if target.dim() <= MAX_RANK:
        target.copy_(input)
    elif target.numel() > 0:
        target, input = _merged(target, input.expand_as(target))
        extra = target.shape[: max(target.dim() - MAX_RANK, 0)]
        for index in itertools.product(*map(range, extra)):
            target[index].copy_(input[index])


def npu_cannot_copy(tensor: Tensor) -> bool:
    """Returns whether `tensor` is an NPU tensor that torch_npu can view but cannot copy."""
    beyond = tensor.dim() > MAX_RANK or tensor.dtype is torch.complex32
    return beyond and tensor.device.type == "npu"


def reshape_any(input: Tensor, sizes: Sequence[int]) -> Tensor:
    """Returns `input.reshape(sizes)`, even if torch_npu cannot copy the input or its gradient."""
    if npu_cannot_copy(input) and not _can_view(input, sizes):
        input = _dense(input)
    output = input.reshape(sizes)
    if output.requires_grad and npu_cannot_copy(output):
        output.register_hook(_dense_gradient)
    return output


def as_matrix(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    """Reshapes `tensor`, of any rank, to [all other dimensions, `dims`].

    The gradient of `tensor` is made contiguous.
    """
    if tensor.requires_grad and torch.is_grad_enabled():
        tensor = tensor.view_as(tensor)
        tensor.register_hook(_dense_gradient)
    others = [d for d in range(tensor.dim()) if d not in dims]
    sizes = [math.prod(tensor.shape[d] for d in group) for group in (others, dims)]
    return reshape_any(tensor.permute([*others, *dims]), sizes)


def _dense_gradient(grad: Tensor | None) -> Tensor | None:
    return grad if grad is None or grad.is_contiguous() else _dense(grad)


def _dense(tensor: Tensor) -> Tensor:
    # torch_npu cannot resolve the lazy conjugation of these tensors either.
    return DENSE_COPY.op(tensor.conj()).conj() if tensor.is_conj() else DENSE_COPY.op(tensor)


def _can_view(input: Tensor, sizes: Sequence[int]) -> bool:
    """Returns whether `input` can be viewed with the shape `sizes`.

    It can if a new dimension ends at every place where the input's strides are not contiguous.
    """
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


def _merged(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Returns views of both tensors with as few dimensions as possible, the shortest first."""
    dims = [d for d in zip(target.shape, target.stride(), source.stride(), strict=True) if d[0] > 1]
    merged = [(1, 0, 0)]
    for size, to_stride, from_stride in sorted(dims, key=lambda dim: dim[1]):
        inner, inner_to, inner_from = merged[-1]
        if (to_stride, from_stride) == (inner * inner_to, inner * inner_from):
            merged[-1] = (inner * size, inner_to, inner_from)
        else:
            merged.append((size, to_stride, from_stride))
    sizes, to_strides, from_strides = zip(*sorted(merged), strict=True)
    return target.as_strided(sizes, to_strides), source.as_strided(sizes, from_strides)
