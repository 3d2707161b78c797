"""unsqueeze: insert dimensions of size 1."""

from collections.abc import Sequence

from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import fx_node, has_proxy
from ascend_ops.library.arguments import Integers, as_ints, check_tensor
from ascend_ops.library.registration import define_view
from ascend_ops.library.shortcut import can_skip_dispatcher


def unsqueeze(input: Tensor, axes: Integers) -> Tensor:
    """Inserts a dimension of size 1 at each of ``axes``, as ``numpy.expand_dims`` does.

    Args:
        input: a tensor of any dtype and strides.
        axes: distinct positions in the **output**, in any order. Negative ones count from its end.

    Returns:
        A view of ``input``.
    """
    if has_proxy(input, axes):
        return fx_node(unsqueeze, input, axes)
    check_tensor("unsqueeze", "input", input)
    run = reference if can_skip_dispatcher(input) else UNSQUEEZE
    return run(input, as_ints("unsqueeze", "axes", axes))


def reference(input: Tensor, axes: Sequence[int]) -> Tensor:
    if not axes:
        return input.view_as(input)
    for axis in meta.unsqueeze_axes(input.dim(), axes):
        if input.is_complex():  # the ONNX exporter can view a complex tensor, but not unsqueeze it
            input = input.view(*input.shape[:axis], 1, *input.shape[axis:])
        else:
            input = input.unsqueeze(axis)
    return input


UNSQUEEZE = define_view(
    "ascend_ops::unsqueeze(Tensor(a) input, int[] axes) -> Tensor(a)", reference
)
