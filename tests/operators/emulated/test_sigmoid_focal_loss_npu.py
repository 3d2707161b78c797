"""sigmoid_focal_loss waits for nothing on either route, so a bad label gives NaN."""

import pytest
import torch
from support.fused_kernels import assert_lean

import ascend_emulator
import ascend_ops
from ascend_ops.npu import sigmoid_focal_loss as stock
from ascend_ops.npu.fused import sigmoid_focal_loss as fused
from ascend_ops.testing.table import normal

each_route = pytest.mark.parametrize("route", ["stock", "fused"])


def step(x, targets, reduction):
    x = x.detach().requires_grad_()
    loss = ascend_ops.sigmoid_focal_loss(x, targets, reduction=reduction)
    return loss.detach(), *torch.autograd.grad(loss, x, loss.detach())


@each_route
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_work_in_many_parts_has_no_wait(route, reduction, monkeypatch):
    """Two cores take several runs of tiles each, and blocks and tiles end inside rows."""
    monkeypatch.setattr(stock, "_BLOCK", 12_000)
    monkeypatch.setattr(fused, "_LONGEST_RUN", 3)
    monkeypatch.setattr(fused, "core_count", lambda _: 2)
    x, labels = normal(2, 200, 77), torch.arange(400).view(2, 200) % 78
    on_npu = x.npu(), labels.npu()
    with (
        ascend_ops.npu.use_route(route),
        ascend_emulator.record() as calls,
        ascend_emulator.costs() as costs,
    ):
        results = step(*on_npu, reduction)

    assert costs.waits == 0
    expected = step(x, labels, reduction)
    torch.testing.assert_close(results, expected, rtol=2e-5, atol=1e-12, check_device=False)
    if route == "fused":
        assert_lean(calls)
        assert sum("kernel" in call for call in calls) == 2


@each_route
def test_a_bad_label_spoils_only_its_row(route):
    labels = torch.tensor([0, -1, 3, 4, 2**32, 2**63 - 1, -(2**63), 2])
    is_bad = torch.tensor([0, 1, 0, 1, 1, 1, 1, 0]).bool()[:, None].expand(-1, 3)
    with ascend_ops.npu.use_route(route):
        results = step(normal(8, 3).npu(), labels.npu(), "none")
    assert all(torch.equal(result.cpu().isnan(), is_bad) for result in results)


@each_route
def test_a_rank_over_8(route):
    x, targets = normal(*[2] * 9), normal(*[2] * 9, seed=1).sigmoid()
    with ascend_ops.npu.use_route(route):
        results = step(x.npu().mT, targets.npu(), "sum")
    torch.testing.assert_close(results, step(x.mT, targets, "sum"), check_device=False)
