"""What the converters of both poolings share."""

from collections.abc import Callable
from typing import Any

from torchair._ge_concrete_graph.utils import specific_op_input_layout, specific_op_output_layout
from torchair.ge import Tensor

from ascend_ops.torchair._converters import DOUBLE, FLOAT, cast

NO_GRADIENT = (
    "{}: GE graph mode has no gradient for it; compile under torch.no_grad(), "
    "or call it outside the compiled function"
)


def in_float32(
    name: str, input: Tensor, boxes: Tensor, output_size: Any, node: Callable[..., Tensor]
) -> Tensor:
    """The ROI nodes take map and boxes in one dtype, so 16-bit maps widen and no box is rounded."""
    if input.dtype == DOUBLE:
        raise TypeError(f"{name}: input must be float32 or 16-bit in GE graph mode, got float64")
    if not isinstance(output_size, list):
        raise ValueError(f"{name}: output_size must be constant in GE graph mode, got a symbol")
    pooled = node(cast(input, input.dtype, FLOAT), cast(boxes, boxes.dtype, FLOAT))
    specific_op_input_layout(pooled, indices=0, layout="NCHW")
    specific_op_output_layout(pooled, indices=0, layout="NCHW")
    return cast(pooled, FLOAT, input.dtype)
