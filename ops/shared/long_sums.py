"""Accurate sums of many terms in stock operators, for the references and the NPU's routes.

`index_add` and a matrix product keep running sums, whose error grows with the number of terms.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.library.precision import compute_dtype

# The most terms in one matrix product on the NPU: those of a 3x3 kernel on 512 channels. CANN
# chooses the order of the sum, as in any convolution. A lower limit would slow real models.
MOST_TERMS_ON_NPU = 4608
# CANN's backward operators keep a running sum for each pixel, so we avoid them above this average
# number of terms per pixel. Detectors stay well below the limit.
MOST_TERMS_PER_PIXEL = 2048

_RUN, _RUN_ON_NPU = 64, 128  # terms per run; on the NPU, each run's product takes scratch memory
_TERMS_PER_COPY = 16


def sum_dtype(like: Tensor) -> torch.dtype:
    """Returns the dtype for the `sums` of `add_at`.

    This is float64 on the CPU. Other devices lack float64, or are slow in it.
    """
    return torch.float64 if like.is_cpu else compute_dtype(like.dtype)


def add_at(sums: Tensor, index: Tensor, terms: Tensor) -> None:
    """Does `sums.index_add_(0, index, terms)`, or `scatter_add_(1, ...)` for a 2-D index.

    With float64 `sums`, the error does not grow with the number of terms. With float32 `sums`, it
    grows only with the ratio between the number of terms at an index and the average number.
    """
    dim = index.dim() - 1
    if terms.dtype is torch.float64:
        # Terms add up exactly once they are rounded to the ulp of a number above their sum.
        bound = 4 * _scattered(sums.shape, index, terms.detach().abs())
        bound = bound.gather(1, index) if dim else bound.index_select(0, index)
        coarse = (terms.detach() + bound) - bound
        coarse = torch.where(coarse - coarse == 0, coarse, 0)  # CANN's nan_to_num has no float64
        fine = terms - coarse
        sums.add_(_scattered(sums.shape, index, coarse) + _scattered(sums.shape, index, fine))
        return
    count, places = terms.shape[dim], sums.shape[dim]
    copies = count // (_TERMS_PER_COPY * max(places, 1))
    if sums.dtype is torch.float64 or copies < 4:
        _scatter(sums, index, terms.to(sums.dtype))
        return
    # To keep the running sums short, each range of the terms is added to its own copy of `sums`.
    starts = torch.arange(0, copies * places, places, dtype=index.dtype, device=index.device)
    index = index + starts[:, None].expand(-1, -(-count // copies)).flatten()[:count]
    shape = *sums.shape[:dim], copies * places, *sums.shape[dim + 1 :]
    sums.add_(_scattered(shape, index, terms).unflatten(dim, (copies, places)).sum(dim))


class PairwiseSum:
    """Adds tensors as the leaves of a binary tree, with as many additions as a running sum."""

    def __init__(self, terms: Iterable[Tensor] = ()) -> None:
        self._count = 0
        self._subtotals: list[Tensor] = []
        for term in terms:
            self.add(term)

    def add(self, term: Tensor) -> None:
        self._count += 1
        for _ in range((self._count & -self._count).bit_length() - 1):
            term = self._subtotals.pop() + term
        self._subtotals.append(term)

    def total(self) -> Tensor:
        """Returns the sum. At least one term must have been added."""
        *others, last = self._subtotals
        return sum(reversed(others), start=last)


def matrix_product(left: Tensor, right: Tensor) -> Tensor:
    """Returns `torch.bmm(left, right)`, split into shorter products if it has too many terms."""
    most = MOST_TERMS_ON_NPU if left.device.type == "npu" else _RUN
    return torch.bmm(left, right) if left.shape[2] <= most else product_in_runs(left, right)


def product_in_runs(left: Tensor, right: Tensor) -> Tensor:
    """Computes `torch.bmm(left, right)` as a sum of short products."""
    return (_in_runs(left.mT).mT @ _in_runs(right)).sum(1)


def _in_runs(matrices: Tensor) -> Tensor:
    run = _RUN_ON_NPU if matrices.device.type == "npu" else _RUN
    padded = F.pad(matrices, (0, 0, 0, -matrices.shape[1] % run))
    return padded.unflatten(1, (padded.shape[1] // run, run))


def _scatter(sums: Tensor, index: Tensor, terms: Tensor) -> Tensor:
    if index.dim() == 1:
        return sums.index_add_(0, index, terms)
    return sums.scatter_add_(1, index, terms)


def _scattered(shape: Iterable[int], index: Tensor, terms: Tensor) -> Tensor:
    return _scatter(terms.new_zeros(tuple(shape)), index, terms)
