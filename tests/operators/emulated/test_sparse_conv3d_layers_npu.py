"""A sparse network on the NPU."""

import torch

import ascend_emulator
import ascend_ops
from ascend_ops.testing import normal
from ascend_ops.testing.rows.sparse_conv3d import random_sites


def test_a_network_waits_only_in_its_strided_layer_and_has_the_cpus_answer():
    model = ascend_ops.SparseSequential(
        ascend_ops.SubmanifoldConv3d(3, 4),
        ascend_ops.SparseConv3d(4, 5, 3, 2, 1),
        ascend_ops.SparseInverseConv3d(5, 4, 3),
        ascend_ops.SubmanifoldConv3d(4, 2),
    )
    x = ascend_ops.SparseTensor(normal(40, 3), random_sites(40, (2, 4, 5, 6)), (4, 5, 6), 2)
    expected, moved = model(x).dense(), x.to("npu")
    model.npu()
    with ascend_emulator.costs() as costs:
        dense = model(moved).dense()
    assert (costs.waits, costs.fallbacks, costs.on_ai_cpu) == (1, 0, 0)
    torch.testing.assert_close(dense.cpu(), expected)


def test_the_dense_form_leaves_out_sites_that_are_off_the_grid():
    sites = torch.tensor([[0, 0, 0, 2], [0, 1, -1, 0], [1, 0, 0, 0], [0, 1, 1, 1]])
    x = ascend_ops.SparseTensor(torch.ones(4, 1), sites, (2, 2, 2), 1).to("npu")
    assert x.dense().cpu().flatten().tolist() == [0] * 7 + [1]
