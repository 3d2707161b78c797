"""paste_masks waits for nothing on either route, and launches nothing for each box."""

import pytest
import torch
from support.fused_kernels import assert_lean

import ascend_emulator
import ascend_ops
from ascend_ops.npu import paste_masks as stock
from ascend_ops.testing import recorded_kernels
from ascend_ops.testing.table import normal

MASKS = normal(2, 1, 28, 28).sigmoid()
BOXES = torch.tensor([[-9, 3.5, 180, 61], [20, 30, 44, 90]])
SIZE = 70, 203


@pytest.mark.parametrize("route", ["stock", "fused"])
def test_launches_do_not_grow_with_the_boxes(route):
    def launches(copies):
        masks, boxes = MASKS.repeat(copies, 1, 1, 1).npu(), BOXES.repeat(copies, 1).npu()
        with ascend_ops.npu.use_route(route), ascend_emulator.costs() as costs:
            ascend_ops.paste_masks(masks, boxes, (9, 12))
        assert costs.waits == 0
        return costs.launches

    assert launches(1) == launches(5)
    assert route == "stock" or launches(1) == 1


@pytest.mark.parametrize("route", ["stock", "fused"])
def test_the_gradient_reads_only_the_box_and_has_no_wait(route):
    masks, box = (
        torch.ones(1, 1, 2, 2).npu().requires_grad_(),
        torch.tensor([[1.0, 1, 2, 300]]).npu(),
    )
    grad = torch.full((1, 1, 302, 4), torch.nan)
    grad[0, 0, 1:-1, 1:3] = torch.tensor([1.0, 2])
    grad = grad.npu()
    with ascend_ops.npu.use_route(route), ascend_emulator.costs() as costs:
        ascend_ops.paste_masks(masks, box, (302, 4), padding=0).backward(grad)
    assert costs.waits == 0
    torch.testing.assert_close(masks.grad[0, 0].cpu(), torch.tensor([[150.0, 300]] * 2))


def test_the_fused_route_replays_on_other_boxes():
    masks, boxes, graph = MASKS.npu(), BOXES.flip(0).npu(), torch.npu.NPUGraph()
    with ascend_ops.npu.use_route("fused"):
        with ascend_emulator.record() as calls:
            ascend_ops.paste_masks(masks, boxes, SIZE)
        with torch.npu.graph(graph):
            pasted = ascend_ops.paste_masks(masks, boxes, SIZE)
    boxes.copy_(BOXES)
    graph.replay()
    torch.testing.assert_close(pasted.cpu(), ascend_ops.paste_masks(MASKS, BOXES, SIZE))
    assert_lean(calls)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_stock_route_fills_a_large_result_in_blocks(dtype, monkeypatch):
    monkeypatch.setattr(stock, "_SCRATCH_BYTES", 50_000)
    masks = MASKS.to(dtype)
    pasted = ascend_ops.paste_masks(masks.npu(), BOXES.npu(), SIZE)
    torch.testing.assert_close(pasted.cpu(), ascend_ops.paste_masks(masks, BOXES, SIZE))


def test_a_very_wide_mask_takes_the_stock_route():
    masks = normal(2, 1, 2, 256).sigmoid()
    with ascend_ops.npu.use_route("fused"), recorded_kernels() as ran:
        pasted = ascend_ops.paste_masks(masks.npu(), BOXES.npu(), SIZE)
    assert [name for _, name in ran] == ["stock"]
    torch.testing.assert_close(pasted.cpu(), ascend_ops.paste_masks(masks, BOXES, SIZE))
