"""torchvision's box_iou for rotated boxes, with and without the patch."""

import pytest
import torch
from torchvision.ops import box_convert, box_iou

import ascend_ops
from ascend_ops.testing.rows.box_iou_rotated import rotated_boxes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_patched_box_iou_runs_ours_and_agrees(fmt, dtype):
    a, b = (box_convert(rotated_boxes(9, 150, seed=s).to(dtype), "cxcywhr", fmt) for s in (0, 1))
    expected = box_iou(a, b, fmt)
    ascend_ops.patch_torchvision()
    try:
        with torch.profiler.profile() as profile:
            patched = box_iou(a, b, fmt)
        compiled = torch.compile(box_iou, backend="aot_eager", fullgraph=True)(a, b, fmt)
    finally:
        ascend_ops.unpatch_torchvision()

    assert "ascend_ops::box_iou_rotated" in {event.name for event in profile.events()}
    torch.testing.assert_close([patched, compiled], [expected, expected])


def test_patched_box_iou_has_our_gradient():
    a, b = torch.tensor([[0.0, 0, 2, 2, 0], [1, 0, 2, 2, 0]]).split(1)
    a = a.clone().requires_grad_()
    ascend_ops.patch_torchvision()
    try:
        for run in box_iou, torch.compile(box_iou, backend="aot_eager", fullgraph=True):
            (slopes,) = torch.autograd.grad(run(a, b, "cxcywhr"), a)
            assert slopes[0, 0].item() == pytest.approx(4 / 9)
    finally:
        ascend_ops.unpatch_torchvision()
