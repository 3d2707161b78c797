"""The gradients of box_iou_rotated, against differences of a geometry library's polygon areas."""

import math
import sys

import pytest
import torch
from support.rotated_boxes import PAIRS, assert_exact_slopes, assert_ties_as_in_float64, gradients

import ascend_ops
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel
from ascend_ops.testing.rows.box_iou_rotated import WITHOUT_AREA, near_pairs, rotated_boxes
from ascend_ops.testing.table import normal


@pytest.fixture(params=CPU_KERNELS)
def each_kernel(request):
    with use_cpu_kernel(request.param):
        yield


def test_squares_half_a_side_apart_have_a_slope_of_four_ninths(each_kernel):
    a, b = torch.tensor([[0.0, 0, 2, 2, 0], [1, 0, 2, 2, 0]]).split(1)
    assert gradients(a, b)[:, 0, 0].tolist() == pytest.approx([4 / 9, -4 / 9])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equal_boxes_give_exactly_1_and_no_gradient(each_kernel, dtype):
    boxes = rotated_boxes(200, 1000).to(dtype)
    assert ascend_ops.box_iou_rotated(boxes, boxes, paired=True).eq(1).all()
    assert gradients(boxes, boxes, paired=True).eq(0).all()


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("kind", PAIRS)
def test_slopes_are_those_of_the_polygons(each_kernel, kind, mode):
    for dtype in torch.float32, torch.float64:
        assert_exact_slopes(kind, mode, "cpu", dtype)


def test_rounding_does_not_decide_whether_edges_coincide(each_kernel):
    assert_ties_as_in_float64("cpu")


@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_pairs_that_do_not_meet_give_nothing_whatever_comes_back(each_kernel, mode):
    apart = [[50, 5, 4, 2, 10], [8, 7, 4, 1, 45], [3e38, -3e38, 4, 2, 0], [-3e38, 3e38, 4, 2, 0]]
    boxes = torch.cat([WITHOUT_AREA, torch.tensor(apart)])
    weights = torch.full((len(boxes), len(boxes)), math.inf)
    weights[ascend_ops.box_iou_rotated(boxes, boxes) > 0] = 0
    assert weights.isinf().sum() == weights.numel() - 5
    assert gradients(boxes, boxes, weights=weights, mode=mode).eq(0).all()


def test_an_infinite_gradient_gives_nan_where_boxes_meet(each_kernel):
    weights = torch.full((20,), math.inf)
    assert gradients(*near_pairs(20), weights=weights, paired=True).isnan().all()


def test_boxes_without_area_leave_second_derivatives_finite():
    def total(boxes):
        return ascend_ops.box_iou_rotated(boxes, WITHOUT_AREA + 0.25).square().sum()

    hessian = torch.func.hessian(total)(WITHOUT_AREA)
    assert hessian.isfinite().all() and hessian[0].ne(0).any() and hessian[1:].eq(0).all()


def test_long_rows_are_the_sums_of_their_pairs_on_any_number_of_threads():
    a, b = rotated_boxes(66, 900), rotated_boxes(4200, 900, seed=1)
    weights = normal(66, 4200)

    def by_rows(*boxes):
        leaves = [each.clone().requires_grad_() for each in boxes]
        return torch.autograd.grad(ascend_ops.box_iou_rotated(*leaves), leaves, weights)

    pairs = a.repeat_interleave(4200, 0), b.repeat(66, 1)
    each = gradients(*pairs, weights=weights.flatten(), paired=True).view(2, 66, 4200, 5)
    found, threads = [], torch.get_num_threads()
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            found.append(by_rows(a, b))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)
    torch.testing.assert_close(found[0], (each[0].sum(1), each[1].sum(0)))


@pytest.mark.parametrize("paired", [False, True])
def test_the_reference_joins_its_blocks(monkeypatch, paired):
    a, b = near_pairs(7, 60)
    expected = gradients(a, b, paired=paired)
    monkeypatch.setattr(sys.modules["ascend_ops.box_iou_rotated"], "_PAIRS_AT_ONCE", 10)
    with use_cpu_kernel("reference"):
        torch.testing.assert_close(gradients(a, b, paired=paired), expected)


def test_descent_brings_predictions_onto_their_targets():
    boxes, targets = near_pairs(50)
    optimizer = torch.optim.Adam([boxes.requires_grad_()], lr=1)
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 2 * 0.97**step
        optimizer.zero_grad()
        ious = ascend_ops.box_iou_rotated(boxes, targets, paired=True)
        (-ious.sum()).backward()
        optimizer.step()
    assert ious.median() > 0.99
