"""An operator's refusal of a dtype holds for each of its tensors, on every route."""

import pytest
import torch

import ascend_ops

ONES, WIDE, INDEX = torch.ones, torch.DoubleTensor, torch.zeros(1, dtype=torch.int32)
CALLS = {
    "bev_pool: features": [ONES(1), WIDE([[1]]), INDEX, INDEX, INDEX, 1],
    "box_iou_rotated: boxes2": [ONES(1, 5), WIDE([[1] * 5])],
    "paste_masks: boxes": [ONES(1, 1, 2, 2), WIDE([[0, 0, 2, 2]]), (4, 4)],
    "points_in_boxes: boxes": [ONES(1, 1, 3), WIDE([[[1] * 7]])],
    "sigmoid_focal_loss: targets": [ONES(2), WIDE([0, 1])],
}


@pytest.mark.parametrize("route", ["stock", "fused"])
@pytest.mark.parametrize("culprit", CALLS)
def test_a_later_tensor_in_float64_is_named(culprit, route):
    arguments = [each.npu() if torch.is_tensor(each) else each for each in CALLS[culprit]]
    message = f"{culprit} cannot be torch.float64 .*the chips compute in float32"
    with ascend_ops.npu.use_route(route), pytest.raises(TypeError, match=message):
        getattr(ascend_ops, culprit.partition(":")[0])(*arguments)
