"""ordered_sum: a sum whose bits do not depend on the thread count, for gradients."""

from collections.abc import Sequence

from torch import Tensor

from ascend_ops import meta
from ascend_ops.library import Operator, widened


def _pairwise_sum(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Sums pairwise, because the last bits of torch's own sums depend on the thread count."""
    total = widened(input)
    for dim in dims:
        if total.shape[dim] == 0:
            total = total.sum(dim, keepdim=True)
        while half := total.shape[dim] // 2:
            low, high, odd = total.split([half, half, total.shape[dim] % 2], dim)
            total = low + high
            total.narrow(dim, 0, odd.shape[dim]).add_(odd)
    return total


ORDERED_SUM = Operator(
    "ascend_ops::ordered_sum(Tensor input, int[] dims) -> Tensor",
    meta.ordered_sum,
    _pairwise_sum,
    known_as=["complex_backward"],
)
ORDERED_SUM.derivatives(
    ["input"],
    save=lambda _, input: {"shape": input.shape},
    backward=lambda grad, shape: grad.expand(shape),
    jvp=lambda tangent, _, dims: ORDERED_SUM.op(tangent, dims),
)
ORDERED_SUM.vmap(lambda size, batched, input, dims: ORDERED_SUM.op(input, [d + 1 for d in dims]))
