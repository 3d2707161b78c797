"""scatter_rows: the sum, the mean or the maximum of each group of rows."""

from typing import Any, SupportsIndex

import torch
from torch import Tensor

from ascend_ops.library import Operator, as_int, check_tensor, cpu, fx_node, has_proxy, widened
from ascend_ops.meta import scatter_rows as rules
from ascend_ops.shared.long_sums import add_at, sum_dtype
from ascend_ops.shared.row_indices import (
    batch_as_channels,
    check_in_range,
    or_spare,
    with_adjacent_channels,
    with_spare,
)

_OP = "scatter_rows"


def scatter_rows(rows: Tensor, index: Tensor, groups: SupportsIndex, reduce: str = "sum") -> Tensor:
    """Reduce the rows of each group: ``out[g] = reduce(rows[index == g])``, or 0 if there is none.

    Sums are computed in float32 or wider. NaN is the greatest value, and -0 counts as 0.
    A maximum's gradient goes to the lowest row that has it.

    Args:
        rows (Tensor[P, C]): floats, in any order.
        index (Tensor[P]): each row's group, as int32 or int64. A negative one skips its row. One of
            ``groups`` or more is an ``IndexError`` on the CPU, and skips its row elsewhere.
        groups: the number of groups.
        reduce: ``"sum"``, ``"mean"`` or ``"max"``.

    Returns:
        Tensor[groups, C]: contiguous, in the dtype of ``rows``.
    """
    if has_proxy(rows, index, groups, reduce):
        return fx_node(scatter_rows, rows, index, groups, reduce)
    check_tensor(_OP, "rows", rows)
    check_tensor(_OP, "index", index)
    rules.check_reduce(_OP, reduce)
    return SCATTER_ROWS.fast_call(rows, index, as_int(_OP, "groups", groups, symbolic=True), reduce)


def _checked_places(index: Tensor, groups: int) -> Tensor:
    check_in_range(_OP, "index", index, groups, skipped=index < 0)
    return or_spare(index, groups)


def _divisors(places: Tensor, groups: int) -> Tensor:
    counts = places.new_zeros(groups + 1).index_add_(0, places, torch.ones_like(places))
    return counts[:groups, None].clamp(min=1)


def reference(rows: Tensor, index: Tensor, groups: int, reduce: str) -> Tensor:
    if reduce == "max":
        return argmax_reference(rows, index, groups)[0]
    places = _checked_places(index, groups)
    sums = rows.new_zeros((groups + 1, rows.shape[1]), dtype=sum_dtype(rows))
    add_at(sums, places, widened(rows))
    return sums[:groups] / _divisors(places, groups) if reduce == "mean" else sums[:groups]


def argmax_reference(rows: Tensor, index: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    places = _checked_places(index, groups)[:, None].expand_as(rows)
    count, size = len(rows), (groups + 1, rows.shape[1])
    maxima = rows.new_zeros(size).scatter_reduce(0, places, rows, "amax", include_self=False)
    has_it = (rows == maxima.gather(0, places)) | rows.isnan()
    numbers = torch.where(has_it, torch.arange(count, device=rows.device)[:, None], count)
    argmax = numbers.new_full(size, -1).scatter_reduce(
        0, places, numbers, "amin", include_self=False
    )
    return maxima[:groups] + 0, argmax[:groups]


def backward_reference(grad: Tensor, index: Tensor, argmax: Tensor | None, reduce: str) -> Tensor:
    places = _checked_places(index, len(grad))
    if reduce == "mean":
        grad = widened(grad) / _divisors(places, len(grad))
    spread = with_spare(grad).index_select(0, places)
    if argmax is None:
        return spread
    numbers = torch.arange(len(index), device=index.device)[:, None]
    return torch.where(with_spare(argmax).index_select(0, places) == numbers, spread, 0)


REFUSES = {
    "npu float64": "the chips compute in float32",
    "torchair": "GE's segment reductions are not known to keep our accuracy and our rules",
}
_ARGUMENTS = "Tensor rows, Tensor index, SymInt groups"
SCATTER_ROWS = Operator(
    f"ascend_ops::scatter_rows({_ARGUMENTS}, str reduce) -> Tensor",
    rules.scatter_rows,
    reference,
    refuses=REFUSES,
)
SCATTER_ROWS_WITH_ARGMAX = Operator(
    f"ascend_ops::scatter_rows_with_argmax({_ARGUMENTS}) -> (Tensor, Tensor)",
    rules.scatter_rows_with_argmax,
    argmax_reference,
    known_as=[_OP],
    refuses=REFUSES,
)
SCATTER_ROWS_BACKWARD = Operator(
    "ascend_ops::scatter_rows_backward(Tensor grad, Tensor index, Tensor? argmax, str reduce) "
    "-> Tensor",
    rules.scatter_rows_backward,
    backward_reference,
    refuses=REFUSES,
)


@SCATTER_ROWS.cpu_kernel
def _on_cpu(out: Tensor, rows: Tensor, index: Tensor, reduce: str) -> None:
    tensors = with_adjacent_channels(rows), index.contiguous()
    if reduce == "max":
        is_valid = cpu.kernels.max_rows(cpu.width, out, None, *tensors)
    else:
        is_valid = cpu.kernels.sum_rows(cpu.width, out, *tensors, reduce == "mean")
    if not is_valid:
        _checked_places(index, len(out))


@SCATTER_ROWS_WITH_ARGMAX.cpu_kernel
def _argmax_on_cpu(out: tuple[Tensor, Tensor], rows: Tensor, index: Tensor, groups: int) -> None:
    if not cpu.kernels.max_rows(cpu.width, *out, with_adjacent_channels(rows), index.contiguous()):
        _checked_places(index, groups)


@SCATTER_ROWS_BACKWARD.cpu_kernel
def _backward_on_cpu(
    out: Tensor, grad: Tensor, index: Tensor, argmax: Tensor | None, reduce: str
) -> None:
    argmax = None if argmax is None else argmax.contiguous()
    tensors = with_adjacent_channels(grad), index.contiguous(), argmax
    if not cpu.kernels.spread_rows(cpu.width, out, *tensors, reduce == "mean"):
        _checked_places(index, len(grad))


for _operator in SCATTER_ROWS, SCATTER_ROWS_WITH_ARGMAX, SCATTER_ROWS_BACKWARD:
    _operator.reuses_memory = True


def _at_argmax(rows: Tensor, argmax: Tensor) -> Tensor:
    """Not by `gather`, whose second derivative is zero under torch_npu."""
    count, channels = rows.shape
    places = or_spare(argmax, count) * channels + torch.arange(channels, device=rows.device)
    return with_spare(rows).flatten().index_select(0, places.flatten()).view(places.shape)


def _backward_of_backward(
    rows: Tensor, index: Tensor, argmax: Tensor | None, groups: int, reduce: str
) -> Any:
    if argmax is not None:
        return _at_argmax(rows, argmax)
    return SCATTER_ROWS.fast_call(rows, index, groups, reduce)


SCATTER_ROWS.differentiate_as(
    lambda rows, index, groups: SCATTER_ROWS_WITH_ARGMAX.op(rows, index, groups)[0],
    when=lambda reduce: reduce == "max",
)
SCATTER_ROWS.derivatives(
    ["rows"],
    backward=lambda grad, index, reduce: SCATTER_ROWS_BACKWARD.fast_call(grad, index, None, reduce),
    jvp=lambda tangent, _, index, groups, reduce: SCATTER_ROWS.fast_call(
        tangent, index, groups, reduce
    ),
)
SCATTER_ROWS_WITH_ARGMAX.derivatives(
    ["rows"],
    save=lambda results: {"argmax": results[1]},
    backward=lambda grads, index, argmax: SCATTER_ROWS_BACKWARD.fast_call(
        grads[0], index, argmax, "max"
    ),
    jvp=lambda tangent, results: (_at_argmax(tangent, results[1]), None),
)
SCATTER_ROWS_BACKWARD.derivatives(
    ["grad"],
    save=lambda _, grad: {"groups": grad.shape[0]},
    backward=_backward_of_backward,
    jvp=lambda tangent, _, index, argmax, reduce: SCATTER_ROWS_BACKWARD.fast_call(
        tangent, index, argmax, reduce
    ),
)
batch_as_channels(SCATTER_ROWS, ["rows"])
batch_as_channels(SCATTER_ROWS_WITH_ARGMAX, ["rows"])
batch_as_channels(SCATTER_ROWS_BACKWARD, ["grad", "argmax"])
