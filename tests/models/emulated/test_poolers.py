"""torchvision's MultiScaleRoIAlign and position-sensitive poolings, patched, on the NPU."""

import pytest
import torch
from torchvision import ops

import ascend_emulator
import ascend_ops
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import normal


@pytest.mark.parametrize(
    ("route", "waits"), [("stock", 1), pytest.param("fused", 0, marks=pytest.mark.slow)]
)
def test_multi_scale_roi_align_trains_with_few_waits(route, waits):
    pooler, seed = ops.MultiScaleRoIAlign(list("012"), 2, 2), normal(20, 8, 2, 2)

    def step(device):
        maps = [normal(2, 8, 32 >> i, 32 >> i).to(device).requires_grad_() for i in range(3)]
        boxes, grad = list(random_boxes(20, 1, 700)[:, 1:].to(device).split(10)), seed.to(device)
        with ascend_ops.npu.use_route(route), ascend_emulator.costs() as used:
            pooled = pooler(dict(zip("012", maps, strict=True)), boxes, [(256, 256)] * 2)
            return (pooled, torch.autograd.grad(pooled, maps, grad)), used

    (actual, used), (expected, _) = step("npu"), step("cpu")
    torch.testing.assert_close(actual, expected, check_device=False)
    assert (used.waits, used.on_ai_cpu) == (waits, 0)


@pytest.mark.parametrize("pool", [ops.ps_roi_align, ops.ps_roi_pool])
def test_position_sensitive_pooling_is_the_cpus(pool):
    x, rois = normal(2, 12, 9, 11), random_boxes(7, 2, 22)

    def step(device):
        leaf = x.to(device).requires_grad_()
        pooled = pool(leaf, rois.to(device), (3, 2), 0.5)
        return pooled, torch.autograd.grad(pooled.square().sum(), leaf)

    expected = step("cpu")
    torch.testing.assert_close(step("npu"), expected, check_device=False)
    with torch.autocast("npu", torch.float16):
        halves = pool(x.half().npu(), rois.npu(), (3, 2), 0.5)
    torch.testing.assert_close(halves.cpu(), expected[0].half(), rtol=0, atol=2e-3)
