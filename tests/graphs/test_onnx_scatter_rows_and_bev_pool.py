"""Exported graphs of the two reductions, in ONNX Runtime and loaded back."""

import math

import torch
from graphs.helpers import check_both_ways, export, onnx_runtime

import ascend_ops
from ascend_ops.testing.rows.scatter_rows import random_index
from ascend_ops.testing.table import normal


def reductions(rows, depth, index, others):
    trained = rows * torch.ones((), requires_grad=True)
    return (
        *(ascend_ops.scatter_rows(rows, index, 6, reduce) for reduce in ("sum", "mean", "max")),
        ascend_ops.scatter_rows(trained, index, 6, "max").detach(),
        ascend_ops.bev_pool(depth, rows, others, others, index, 6),
        ascend_ops.bev_pool(None, rows, None, others, index, 6),
    )


def sample(count):
    index = random_index(count, -1, 5).int()
    return normal(count, 3) - 1, normal(count), index, random_index(count, 0, count, seed=1)


def test_scatter_rows_and_bev_pool_keep_their_answers_and_skip_bad_indices():
    model, odd = export(reductions, *sample(9)), sample(30)
    odd[0][::4, 0], odd[0][:, 1] = math.nan, -math.inf
    check_both_ways(reductions, model, [sample(9), odd])

    rows, depth, index, others = sample(9)
    expected = reductions(rows, depth, index, others)
    astray = index.masked_fill(index < 0, 99), others.masked_fill(index < 0, -99)
    torch.testing.assert_close(tuple(onnx_runtime(model)(rows, depth, *astray)), expected)
