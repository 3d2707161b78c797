"""The default routes: their launches and waits, and their answers at a detector's sizes."""

import pytest
import torch

import ascend_emulator
from ascend_ops import multi_scale_roi_align, roi_align_rotated
from ascend_ops.npu import roi_sums
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.rows.roi_align_rotated import turned
from ascend_ops.testing.table import normal


def with_gradients(pool, maps, device):
    maps = [each.to(device).requires_grad_() for each in maps]
    out = pool(maps, device)
    return out, torch.autograd.grad(out, maps, normal(*out.shape).to(device))


@pytest.mark.parametrize("ratio", [2, -1])
@pytest.mark.parametrize("rotated", [False, True])
def test_multi_scale_roi_align_waits_once_and_its_launches_are_fixed(rotated, ratio):
    def costs(images, depth, count):
        maps = [normal(images, 4, 64 >> i, 64 >> i).npu().requires_grad_() for i in range(depth)]
        boxes = random_boxes(count * images, 1, 600)
        lists = [own.npu() for own in (turned(boxes) if rotated else boxes)[:, 1:].split(count)]
        scales = [1 / 8 / 2**level for level in range(depth)]
        with ascend_emulator.costs() as used:
            pooled = multi_scale_roi_align(maps, lists, 3, scales, ratio)
            torch.autograd.grad(pooled, maps, pooled)
        assert (used.waits, used.on_ai_cpu) == (1, 0)
        return used.launches

    assert costs(2, 2, 5) == costs(5, 4, 60) < 30


@pytest.mark.parametrize("ratio", [2, -1])
def test_the_backward_of_roi_align_rotated_is_the_cpus(ratio):
    boxes = turned(random_boxes(100, 2, 256))

    def pool(maps, device):
        return roi_align_rotated(maps[0], boxes.to(device), 7, 0.25, ratio)

    maps = [normal(2, 16, 64, 64)]
    with ascend_emulator.costs() as used:
        actual = with_gradients(pool, maps, "npu")
    torch.testing.assert_close(actual, with_gradients(pool, maps, "cpu"), check_device=False)
    assert (used.to_host, used.on_ai_cpu) == (boxes.nbytes, 0)


@pytest.mark.parametrize("chips", [roi_sums.CHIPS_WITH_BAGS, ()], ids=["bags", "gathers"])
def test_multi_scale_roi_align_in_pieces_with_places_on_either_device(chips, monkeypatch):
    monkeypatch.setattr(roi_sums, "CHIPS_WITH_BAGS", chips)
    monkeypatch.setattr(roi_sums, "_MOST_READS", 100)
    monkeypatch.setattr(roi_sums, "GATHER_BYTES", 2000)
    boxes, levels = random_boxes(12, 2, 40), torch.arange(12) % 3
    maps = [normal(2, 3, side, side) for side in (20, 10, 5)]
    for moves_boxes in (False, True):

        def pool(maps, device, moves_boxes=moves_boxes):
            own = boxes.to(device if moves_boxes else "cpu")
            given = levels.to("cpu" if moves_boxes else device)
            return multi_scale_roi_align(maps, own, 2, [0.5, 0.25, 0.125], levels=given)

        actual, expected = (with_gradients(pool, maps, device) for device in ("npu", "cpu"))
        torch.testing.assert_close(actual, expected, check_device=False)


def test_long_sums_of_roi_align_rotated():
    x = torch.full((1, 2, 8, 8), 0.1).npu().requires_grad_()
    box = torch.tensor([[0, 4.5, 4.5, 0, 0, 30]])
    mean = roi_align_rotated(x, box, 1, 1, 256)
    pooled = roi_align_rotated(x, box.expand(2000, 6), 3, 1, 1)
    (grad,) = torch.autograd.grad(pooled, x, torch.full_like(pooled, 0.1))
    assert [mean[0, 0].item(), grad[0, 0, 4, 4].item()] == pytest.approx([0.1, 1800], rel=5e-6)
