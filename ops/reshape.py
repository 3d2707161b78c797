"""reshape: a new shape for the same elements, by torch's rules or by ONNX's."""

import itertools
import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops._arguments import Integers, as_bool, as_ints, check_tensor, traces_numpy
from ascend_ops._operator import Operator, define_view
from ascend_ops._transforms import register_derivatives, register_no_derivative, register_vmap
from ascend_ops.meta.checks import known

NPU_MAX_RANK = 8  # of a tensor in any aclnn call


def reshape(input: Tensor, shape: Integers | Tensor, *, allowzero: bool = True) -> Tensor:
    """The elements of ``input`` in another shape: a view if its strides allow, else one copy.

    Args:
        input: any dtype and strides.
        shape: a sequence of sizes or a 1-D integer tensor, with at most one -1 to infer.
            Under ``torch.compile``, new values in a tensor do not recompile.
        allowzero: whether a 0 is a size, as in torch. If not, it stands for the input's size at
            that position, as in ONNX by default.
    """
    check_tensor("reshape", "input", input)
    allowzero = as_bool("reshape", "allowzero", allowzero)
    if traces_numpy(shape):
        sizes = as_ints("reshape", "shape", shape, symbolic=True)
        shape = torch.tensor(sizes, dtype=torch.int64, device="cpu")
    if not isinstance(shape, Tensor):
        return RESHAPE(input, as_ints("reshape", "shape", shape), allowzero)
    # A trace cannot branch on -1 or 0 in data, so an operator resolves them when the graph runs.
    sizes = RESOLVE_SHAPE.op(shape, input.shape, allowzero).tolist()
    return RESHAPE(input, sizes, True)


def reference(input: Tensor, shape: Sequence[int], allowzero: bool) -> Tensor:
    return _reshape(input, meta.reshape_shape(input.shape, shape, allowzero))


def exceeds_npu_rank(tensor: Tensor) -> bool:
    """Whether stock operators can only view `tensor`, so that it has to be folded for them."""
    return tensor.dim() > NPU_MAX_RANK and tensor.device.type == "npu"


def as_matrix(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    """`tensor` as [everything else, `dims`], at any rank on any device."""
    others = [d for d in range(tensor.dim()) if d not in dims]
    sizes = [math.prod(tensor.shape[d] for d in group) for group in (others, dims)]
    return _reshape(tensor.permute([*others, *dims]), sizes)


def from_matrix(matrix: Tensor, shape: Sequence[int], dims: Sequence[int]) -> Tensor:
    """Undoes `as_matrix` for a tensor of this shape, and leaves it contiguous."""
    order = [*(d for d in range(len(shape)) if d not in dims), *dims]
    unfolded = matrix.reshape([shape[d] for d in order])
    return DENSE_COPY.op(unfolded.permute([order.index(d) for d in range(len(shape))]))


def _reshape(input: Tensor, sizes: Sequence[int]) -> Tensor:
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


def _resolve_shape(shape: Tensor, input_shape: Sequence[int], allowzero: bool) -> Tensor:
    sizes = meta.reshape_shape(input_shape, shape.tolist(), allowzero)
    return torch.tensor(sizes, dtype=torch.int64, device="cpu")


RESHAPE = define_view(
    "reshape(Tensor(a) input, SymInt[] shape, bool allowzero) -> Tensor(a)", reference
)
RESOLVE_SHAPE = Operator(
    "resolve_shape(Tensor shape, SymInt[] input_shape, bool allowzero) -> Tensor",
    meta.resolve_shape,
    _resolve_shape,
)
register_no_derivative(RESOLVE_SHAPE)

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
