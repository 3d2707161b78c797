"""Nested transforms through our gathers. torch_npu's own gives second derivatives of zero."""

import pytest
import torch
from torch import func

from ascend_ops.detectors.selection import take
from ascend_ops.onnx.nodes.indexing import gather_elements
from ascend_ops.shared.gathering import gather
from ascend_ops.testing.table import normal

INDEX = torch.tensor([[2, 0], [1, 1]])
CALLS = {
    "last axis": lambda x, index: gather(x, -1, index[..., None]),
    "first axis, a smaller index": lambda x, index: gather(x, 0, index[None] // 2),
    "a detector's rows": take,
    "ONNX's GatherElements": lambda x, index: gather_elements(x, index[None] - 2, axis=2),
}


@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives_are_the_cpus(name):
    def hessian(x):
        return func.jacrev(func.grad(lambda x: CALLS[name](x, INDEX.to(x.device)).pow(3).sum()))(x)

    x = normal(2, 3, 4)
    assert hessian(x).any()
    torch.testing.assert_close(hessian(x.npu()).cpu(), hessian(x))
