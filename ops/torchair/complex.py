"""complex as a Complex node."""

from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torchair._ge_concrete_graph import ge_apis as ge
from torchair.ge import Tensor, TensorSpec

from ascend_ops.torchair._converters import INT64, OPS, converter


@converter(OPS.complex.default)
def _complex(real: Tensor, imag: Tensor, meta_outputs: TensorSpec) -> Tensor:
    # The node's prototype does not promise to broadcast.
    if not statically_known_true(sym_eq(list(real.symsize), list(imag.symsize))):
        shape = ge.BroadcastArgs(ge.Shape(real, dtype=INT64), ge.Shape(imag, dtype=INT64))
        real, imag = ge.BroadcastTo(real, shape), ge.BroadcastTo(imag, shape)
    return ge.Complex(real, imag, Tout=meta_outputs.dtype)
