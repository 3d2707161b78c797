"""Rotated boxes against a geometry library's polygon areas, and what the table cannot say."""

import sys

import pytest
import torch
from support.rotated_boxes import HARD_BOXES, assert_exact_ious, exact_ious

import ascend_ops
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel
from ascend_ops.testing.rows.box_iou_rotated import rotated_boxes
from ascend_ops.testing.table import normal


@pytest.mark.parametrize("kernel", CPU_KERNELS)
@pytest.mark.parametrize("kind", HARD_BOXES)
def test_ious_are_the_polygons(kind, kernel):
    with use_cpu_kernel(kernel):
        assert_exact_ious(kind, "cpu")


def test_a_positive_angle_lifts_the_right_end_in_an_image():
    bar, above_right = torch.tensor([[0, 0, 10, 1, 45.0], [2, -2, 1, 1, 45]]).split(1)
    assert ascend_ops.box_iou_rotated(bar, above_right).item() == pytest.approx(0.1)


@pytest.mark.parametrize("kernel", CPU_KERNELS)
def test_equal_boxes_give_exactly_1_and_separate_ones_exactly_0(kernel):
    boxes = rotated_boxes(60, 300)
    with use_cpu_kernel(kernel):
        ious = ascend_ops.box_iou_rotated(boxes, boxes)
    assert ious.diagonal().eq(1).all()
    assert ious.eq(0).equal(exact_ious(boxes, boxes).eq(0))


def test_rows_and_columns_past_one_block(monkeypatch):
    a, b = rotated_boxes(70, 900), rotated_boxes(4200, 900, seed=1)
    monkeypatch.setattr(sys.modules["ascend_ops.box_iou_rotated"], "_PAIRS_AT_ONCE", 4000)
    with use_cpu_kernel("reference"):
        expected = ascend_ops.box_iou_rotated(a, b)
    torch.testing.assert_close(ascend_ops.box_iou_rotated(a, b), expected)


def test_float64_in_either_argument_gives_float64():
    a = rotated_boxes(9, 100)
    ious = ascend_ops.box_iou_rotated(a.half(), a.double())
    torch.testing.assert_close(ious, exact_ious(a.half(), a), rtol=0, atol=1e-13)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
def test_nms_is_greedy_over_the_ious_in_a_crowd(threshold):
    boxes, scores = rotated_boxes(4500, 1500), normal(4500)
    boxes[::300, 2:4] *= 15
    too_near = ascend_ops.box_iou_rotated(boxes, boxes).double().numpy() > threshold
    removed, expected = too_near[0] & False, []
    for i in scores.argsort(descending=True, stable=True).tolist():
        if not removed[i]:
            expected.append(i)
            removed |= too_near[i]

    assert ascend_ops.nms_rotated(boxes, scores, threshold).tolist() == expected
