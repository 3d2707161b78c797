"""reshape: a new shape for the same elements, by torch's rules or by ONNX's."""

import importlib
from collections.abc import Sequence

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops._arguments import Integers, as_bool, as_ints, check_tensor, traces_numpy
from ascend_ops._folding import reshape_any
from ascend_ops._operator import Operator, define_view
from ascend_ops._transforms import register_no_derivative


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
    sizes = meta.reshape_shape(input.shape, shape, allowzero)
    if hasattr(input, "device_mesh"):  # a DTensor, whose own reshape refuses to break up a shard
        return importlib.import_module("ascend_ops.dtensor").reshape(input, sizes)
    return reshape_any(input, sizes)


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
