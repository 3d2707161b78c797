"""reshape: a new shape for the same elements, by torch's rules or by ONNX's."""

import functools
import importlib
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator, fx_node, has_proxy
from ascend_ops.library.arguments import (
    Integers,
    as_bool,
    as_ints,
    check_tensor,
    read_ints,
    traces_numpy,
)
from ascend_ops.library.jit_trace import TracedInt
from ascend_ops.library.registration import define_view
from ascend_ops.library.shortcut import can_skip_dispatcher
from ascend_ops.meta.checks import INTEGERS, check_dtype
from ascend_ops.shared.folding import reshape_any

_cached_shape = functools.lru_cache(64)(meta.reshape_shape)


def reshape(input: Tensor, shape: Integers | Tensor, *, allowzero: bool = True) -> Tensor:
    """Returns ``input`` in another shape: a view if its strides allow, and otherwise one copy.

    Args:
        input: a tensor of any dtype and strides.
        shape: a sequence of sizes or a 1-D integer tensor, with at most one -1 to infer. Under
            ``torch.compile``, new values in a tensor cause no recompilation. So with a tensor, the
            result is a view only if ``input`` can be flattened without a copy.
        allowzero: if true, a 0 in ``shape`` means size 0, as in torch. If false, it means the
            input's size at that position, as in ONNX by default.

    Returns:
        A tensor with the elements of ``input``, in the same row-major order.
    """
    if has_proxy(input, shape, allowzero):
        return fx_node(reshape, input, shape, allowzero=allowzero)
    check_tensor("reshape", "input", input)
    allowzero = as_bool("reshape", "allowzero", allowzero)
    if type(shape) in (tuple, list) and can_skip_dispatcher(input) and input.is_cpu:
        sizes = as_ints("reshape", "shape", shape)
        return input.reshape(_cached_shape(input.shape, tuple(sizes), allowzero))
    if torch.jit.is_tracing():
        return _traced(input, shape, allowzero)
    if traces_numpy(shape):
        sizes = as_ints("reshape", "shape", shape, symbolic=True)
        shape = torch.tensor(sizes, dtype=torch.int64, device="cpu")
    if not isinstance(shape, Tensor):
        return RESHAPE(input, as_ints("reshape", "shape", shape), allowzero)
    check_tensor("reshape", "shape", shape)
    # A trace cannot branch on -1 or 0 in data, so an operator resolves them when the graph runs.
    sizes = read_ints(RESOLVE_SHAPE.op(shape, input.shape, allowzero))
    if not input.is_contiguous():  # whether this copies does not depend on the sizes
        input = RESHAPE(input, [input.numel()], True)
    return RESHAPE(input, sizes, True)


def _traced(input: Tensor, shape: Any, allowzero: bool) -> Tensor:
    """Reshapes under torch.jit.trace.

    The tracer gives sizes as 0-d tensors, and follows them only into ATen's operators.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        if isinstance(shape, Tensor) and shape.dim():
            check_tensor("reshape", "shape", shape)
            check_dtype("reshape", "shape", shape, INTEGERS)
            if shape.dim() > 1:
                raise ValueError(f"reshape: shape must have one dimension, got {shape.dim()}")
            sizes = read_ints(shape.cpu().long())
        else:
            sizes = as_ints("reshape", "shape", shape)
        meta.reshape_shape(as_ints("reshape", "input", input.shape), sizes, allowzero)

    def traced(dim: int, size: int) -> Any:
        copies_on_zero = not allowzero and dim < input.dim()
        if not isinstance(size, TracedInt):
            return input.shape[dim] if copies_on_zero and size == 0 else size
        given = size.tensor
        return torch.where(given == 0, input.shape[dim], given) if copies_on_zero else given

    return input.reshape([traced(dim, size) for dim, size in enumerate(sizes)])


def reference(input: Tensor, shape: Sequence[int], allowzero: bool) -> Tensor:
    sizes = meta.reshape_shape(input.shape, shape, allowzero)
    if hasattr(input, "device_mesh"):  # a DTensor, whose own reshape refuses to break up a shard
        return importlib.import_module("ascend_ops.dtensor").reshape(input, sizes)
    return input.reshape(sizes) if input.is_cpu else reshape_any(input, sizes)


def _resolve_shape(shape: Tensor, input_shape: Sequence[int], allowzero: bool) -> Tensor:
    sizes = meta.reshape_shape(input_shape, shape.tolist(), allowzero)
    return torch.tensor(sizes, dtype=torch.int64, device="cpu")


RESHAPE = define_view(
    "ascend_ops::reshape(Tensor(a) input, SymInt[] shape, bool allowzero) -> Tensor(a)", reference
)
RESOLVE_SHAPE = Operator(
    "ascend_ops::resolve_shape(Tensor shape, SymInt[] input_shape, bool allowzero) -> Tensor",
    meta.resolve_shape,
    _resolve_shape,
    known_as=[],
    refuses={"torchair": "reshape's shape must be a sequence in GE graph mode, not a tensor"},
)
