"""The shape rules of scatter_rows and its gradient."""

import torch
from torch import Tensor

from ascend_ops.meta.checks import FLOATS, check_device, check_dtype, check_shape, exceeds, require

REDUCTIONS = ("sum", "mean", "max")
MAX_ROWS = 2**31 - 1


def check_count(op: str, name: str, count: int) -> None:
    def message() -> str:
        return f"{op}: {name} must be from 0 to 2^31 - 1, got {count}"

    require(count >= 0, message)
    require(not exceeds(count, MAX_ROWS), message)


def check_rows(op: str, name: str, rows: Tensor, shape: tuple[int | str, ...]) -> None:
    check_dtype(op, name, rows, FLOATS)
    check_shape(op, name, rows, shape)
    check_count(op, f"the length of {name}", rows.shape[0])


def check_index(
    op: str, name: str, index: Tensor, length: int | str, rows_name: str, rows: Tensor
) -> None:
    check_dtype(op, name, index, (torch.int32, torch.int64))
    check_device(op, name, index, rows_name, rows)
    check_shape(op, name, index, (length,))
    check_count(op, f"the length of {name}", index.shape[0])


def check_reduce(op: str, reduce: object) -> None:
    if not isinstance(reduce, str) or reduce not in REDUCTIONS:
        error = ValueError if isinstance(reduce, str) else TypeError
        raise error(f'{op}: reduce must be "sum", "mean" or "max", got {reduce!r}')


def scatter_rows(rows: Tensor, index: Tensor, groups: int, reduce: str) -> Tensor:
    """[groups, C], contiguous, in the dtype of `rows`."""
    op = "scatter_rows"
    check_rows(op, "rows", rows, ("P", "C"))
    check_index(op, "index", index, rows.shape[0], "rows", rows)
    check_count(op, "groups", groups)
    check_reduce(op, reduce)
    return rows.new_empty(groups, rows.shape[1])


def scatter_rows_with_argmax(rows: Tensor, index: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """The maxima, and the int32 row of each, which is -1 in an empty group."""
    maxima = scatter_rows(rows, index, groups, "max")
    return maxima, maxima.new_empty(maxima.shape, dtype=torch.int32)


def scatter_rows_backward(
    grad: Tensor, index: Tensor, argmax: Tensor | None, reduce: str
) -> Tensor:
    """[P, C], contiguous, in the dtype of `grad`."""
    op = "scatter_rows_backward"
    check_rows(op, "grad", grad, ("groups", "C"))
    check_index(op, "index", index, "P", "grad", grad)
    check_reduce(op, reduce)
    require(
        (argmax is not None) == (reduce == "max"),
        lambda: f'{op}: argmax must come with "max" and only with it, got {reduce!r}',
    )
    if argmax is not None:
        check_dtype(op, "argmax", argmax, (torch.int32,))
        check_device(op, "argmax", argmax, "grad", grad)
        check_shape(op, "argmax", argmax, grad.shape)
    return grad.new_empty(index.shape[0], grad.shape[1])
