"""Converts complex to a Complex node."""

from collections.abc import Sequence

from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torchair._ge_concrete_graph import ge_apis as ge
from torchair.ge import Const, Tensor, TensorSpec

from ascend_ops.torchair._converters import DOUBLE, FLOAT, INT64, OPS, cast, converter


@converter(OPS.complex.default)
def _complex(real: Tensor, imag: Tensor, meta_outputs: TensorSpec) -> Tensor:
    # The node's prototype does not promise to broadcast.
    if not statically_known_true(sym_eq(list(real.symsize), list(imag.symsize))):
        shape = ge.BroadcastArgs(ge.Shape(real, dtype=INT64), ge.Shape(imag, dtype=INT64))
        real, imag = ge.BroadcastTo(real, shape), ge.BroadcastTo(imag, shape)
    return ge.Complex(real, imag, Tout=meta_outputs.dtype)


@converter(OPS.ordered_sum.default)
def _ordered_sum(input: Tensor, dims: Sequence[int]) -> Tensor:
    """ordered_sum computes the gradient of a broadcast part."""
    dtype = DOUBLE if input.dtype == DOUBLE else FLOAT
    total = ge.ReduceSum(cast(input, input.dtype, dtype), Const(list(dims), INT64), keep_dims=True)
    return cast(total, dtype, input.dtype)
