"""Rotated boxes on each route: the polygons' areas, and the costs."""

import pytest
import torch
from support.fused_kernels import assert_lean
from support.rotated_boxes import (
    HARD_BOXES,
    PAIRS,
    assert_exact_ious,
    assert_exact_slopes,
    assert_ties_as_in_float64,
    gradients,
)

import ascend_emulator
import ascend_ops
from ascend_ops.npu import use_route
from ascend_ops.testing import recorded_kernels
from ascend_ops.testing.rows.box_iou_rotated import near_pairs, rotated_boxes
from ascend_ops.testing.table import normal

MIB = 2**20


@pytest.mark.parametrize("route", ["stock", "fused"])
@pytest.mark.parametrize("kind", HARD_BOXES)
def test_ious_are_the_polygons(kind, route):
    with use_route(route):
        assert_exact_ious(kind, "npu")


@pytest.mark.parametrize("route", ["stock", "fused"])
def test_slopes_and_ties_are_those_of_the_polygons(route):
    boxes = rotated_boxes(200, 1000)
    with use_route(route), recorded_kernels() as ran:
        for kind in PAIRS:
            assert_exact_slopes(kind, "iou", "npu")
            assert_exact_slopes(kind, "iof", "npu")
        assert_ties_as_in_float64("npu")
        assert gradients(boxes, boxes, "npu", paired=True).eq(0).all()
    assert {kernel for _, kernel in ran} == {route}


@pytest.mark.parametrize("route", ["stock", "fused"])
@pytest.mark.parametrize("shape", [(1100,), (3, 40_000), (70, 9)], ids=str)
def test_gradients_are_the_cpus_and_wait_for_nothing(shape, route):
    paired, weights = len(shape) == 1, normal(*shape)
    boxes = near_pairs(*shape) if paired else [rotated_boxes(n, 400, seed=n) for n in shape]
    on_npu = [each.npu().requires_grad_() for each in boxes]
    boxes, grad = [each.requires_grad_() for each in boxes], weights.npu()
    with use_route(route):
        ascend_ops.box_iou_rotated(on_npu[0][:1], on_npu[1][:1])  # uploads the table of tangents
        with ascend_emulator.record() as calls, ascend_emulator.costs() as costs:
            ious = ascend_ops.box_iou_rotated(*on_npu, paired=paired)
            found = torch.autograd.grad(ious, on_npu, grad)

    ious = ascend_ops.box_iou_rotated(*boxes, paired=paired)
    expected = torch.autograd.grad(ious, boxes, weights)
    torch.testing.assert_close([each.cpu() for each in found], list(expected))
    assert costs.to_host == costs.to_device == 0
    if route == "fused":
        assert costs.launches <= (5 if paired else 18)
        assert_lean(calls)


def costs_of_the_cpus_ious(rows, columns, route):
    boxes = rotated_boxes(rows, 400), rotated_boxes(columns, 400, seed=1)
    on_npu = [tensor.npu() for tensor in boxes]
    with use_route(route):
        ascend_ops.box_iou_rotated(on_npu[0][:1], on_npu[1][:1])  # uploads the table of tangents
        with ascend_emulator.costs() as costs:
            ious = ascend_ops.box_iou_rotated(*on_npu)

    torch.testing.assert_close(ious.cpu(), ascend_ops.box_iou_rotated(*boxes), rtol=0, atol=2e-6)
    assert costs.to_host == costs.to_device == 0
    return costs


def test_stock_launches_grow_by_blocks_of_pairs_and_scratch_does_not():
    costs = costs_of_the_cpus_ious(1000, 600, "stock")

    assert costs.launches <= 400 and costs.scratch <= 160 * MIB


@pytest.mark.parametrize(
    ("rows", "columns", "launches"), [(101, 500, 3), (47, 90, 3), (3000, 5, 4)]
)
def test_the_fused_iou_takes_few_lean_launches_whatever_the_shape(rows, columns, launches):
    with ascend_emulator.record() as calls:
        costs = costs_of_the_cpus_ious(rows, columns, "fused")

    assert costs.launches == launches
    assert costs.scratch <= 40 * (rows + columns) + 8 * rows * columns
    assert_lean(calls)


def test_the_fused_nms_sends_only_its_count_to_the_host():
    arguments = rotated_boxes(700, 200), normal(700), 0.05, torch.arange(700) % 2
    on_npu = [x.npu() if torch.is_tensor(x) else x for x in arguments]
    with use_route("fused"), ascend_emulator.record() as calls, ascend_emulator.costs() as costs:
        kept = ascend_ops.nms_rotated(*on_npu, max_output=100)  # which takes two blocks

    assert kept.cpu().equal(ascend_ops.nms_rotated(*arguments)[:100])
    assert costs.launches <= 8 and costs.to_host <= 8
    assert_lean(calls)
