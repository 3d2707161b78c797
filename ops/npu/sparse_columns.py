"""The matrix products of a sparse convolution. aclnn computes them on every route.

A row of the column matrix holds the features under each tap of one target, or zeros. Each route
supplies the function that fills the matrix. Targets go in blocks that fit the scratch memory.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.shared.long_sums import MOST_TERMS_ON_NPU, PairwiseSum, product_in_runs

Columns = Callable[[Tensor, Tensor], None]  # fills [targets, taps * C] from a table's rows
Gathering = Callable[[Tensor], Columns]  # makes the fill function for the given features

# A block takes as much memory as the call's features and result, within these limits. The device
# would finish a smaller block before the host has launched the next.
_LEAST_BYTES, _SCRATCH_BYTES = 32 * 2**20, 208 * 2**20
_RUN = 512  # targets in one running sum of the weight's gradient


def fill_product(
    out: Tensor,
    features: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gathering: Gathering,
) -> None:
    if out.numel() == 0:
        return
    if features.numel() == 0:
        out.zero_() if bias is None else out.copy_(bias)
        return
    matrix = weight.flatten(0, 1)
    terms, outputs = matrix.shape
    is_long = terms > MOST_TERMS_ON_NPU
    if is_long:  # summing in runs needs float32, a copy and memory for each run's products
        features, matrix = features.float(), matrix.float()
    width = terms * (2 + outputs // 128 + 1) if is_long else terms
    row_bytes = width * features.itemsize + table[0].nbytes
    rows = _block_rows(len(out), row_bytes, 1, features.nbytes + out.nbytes)
    fill, room = gathering(features), features.new_empty(rows, terms)
    for block, entries in zip(out.split(rows), table.split(rows), strict=True):
        columns = room[: len(block)]
        fill(columns, entries)
        if is_long:
            total = product_in_runs(columns[None], matrix[None])[0]
            block.copy_(total if bias is None else total + bias)
        elif bias is None:
            torch.mm(columns, matrix, out=block)
        else:
            torch.addmm(bias, columns, matrix, out=block)


def fill_weight_grad(
    out: Tensor, features: Tensor, table: Tensor, grad: Tensor, gathering: Gathering
) -> None:
    if out.numel() == 0:
        return
    if 0 in (len(features), len(table)):
        out.zero_()
        return
    terms, outputs, run = out.shape[0] * out.shape[1], out.shape[2], min(_RUN, len(table))
    row_bytes = 4 * (terms + terms * outputs // run + outputs) + table[0].nbytes
    rows = _block_rows(len(table), row_bytes, run, features.nbytes + grad.nbytes)
    # In float32, because each run's products are rounded.
    fill, room = gathering(features.float()), out.new_empty(rows, terms, dtype=torch.float32)
    total = PairwiseSum()
    for block, entries in zip(grad.split(rows), table.split(rows), strict=True):
        fill(room[: len(block)], entries)
        block = block.float()
        if spare := -len(block) % run:
            room[len(block) : len(block) + spare].zero_()
            block = F.pad(block, (0, 0, 0, spare))
        columns = room[: len(block)].view(-1, run, terms)
        total.add(torch.bmm(columns.mT, block.unflatten(0, (-1, run))).sum(0))
    out.copy_(total.total().view(out.shape))


def _block_rows(rows: int, row_bytes: int, multiple: int, own_bytes: int) -> int:
    room = min(max(own_bytes, _LEAST_BYTES), _SCRATCH_BYTES)
    return multiple * min(max(room // (row_bytes * multiple), 1), -(-rows // multiple))
