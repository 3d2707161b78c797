"""The shape rule of reshape."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops.meta.checks import INTEGERS, check_dtype, check_shape, exceeds, known, require


def reshape_shape(input_shape: Sequence[int], shape: Sequence[int], allowzero: bool) -> list[int]:
    """Returns `shape` with -1 inferred. Unless `allowzero`, a 0 copies the input's size."""

    def problem(rule: str) -> str:
        return f"reshape: shape must {rule}, got {list(shape)} for input {list(input_shape)}"

    sizes, inferred = list(shape), None
    for position, size in enumerate(shape):
        if known(size == -1):
            require(inferred is None, lambda: problem("have at most one -1"))
            inferred, sizes[position] = position, 1
            continue
        require(size >= 0, lambda: problem("have no size below -1"))
        if not allowzero and position >= len(input_shape):
            require(size != 0, lambda: problem("have no 0 to copy past the input's rank"))
        elif not allowzero and known(size == 0):
            sizes[position] = input_shape[position]

    # Zeros are left out, because the strides of an empty tensor can overflow too.
    if exceeds(math.prod(size for size in sizes if isinstance(size, int) and size), 2**63 - 1):
        raise ValueError(problem("have a product that fits in 64 bits"))
    count, given = math.prod(input_shape), math.prod(sizes)
    if inferred is None:
        require(given == count, lambda: problem(f"have {count} elements"))
    else:
        require(given != 0, lambda: problem("have no -1 beside a size 0, where it is ambiguous"))
        require(count % given == 0, lambda: problem(f"divide {count} elements evenly"))
        sizes[inferred] = count // given
    return sizes


def resolve_shape(shape: Tensor, input_shape: Sequence[int], allowzero: bool) -> Tensor:
    """Returns a CPU tensor for the sizes that `shape` resolves to, since the host reads them."""
    check_dtype("reshape", "shape", shape, INTEGERS)
    check_shape("reshape", "shape", shape, ["rank"])
    return shape.new_empty(shape.shape, dtype=torch.int64, device="cpu")
