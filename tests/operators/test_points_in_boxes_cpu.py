"""Points within rounding of an edge, and boxes that strain the kernel's strips."""

import math

import pytest
import torch

import ascend_ops
from ascend_ops.library.cpu import WIDTHS, use_cpu_kernel
from ascend_ops.testing.rows.points_in_boxes import on_edges


def scenes():
    points, boxes = on_edges(5000, 70)
    yield points, boxes
    yield points.double(), boxes
    for scale in 1e-42, 1e-20, 5e36:
        yield points * scale, boxes * torch.tensor([*[scale] * 6, 1])
    yield points + 1e7, boxes + torch.tensor([1e7, 1e7, 1e7, 0, 0, 0, 0])
    yield points, torch.cat([boxes, boxes[:, :1] + 1e30], 1)
    yield points, boxes * torch.tensor([0, 0, 0, 9, 9, 9, 1e9])


@pytest.mark.parametrize("first", [False, True])
def test_every_width_gives_the_references_answer_on_edges(first):
    for points, boxes in scenes():
        results = []
        for name in WIDTHS:
            with use_cpu_kernel(name):
                results.append(ascend_ops.points_in_boxes(points, boxes, first=first))
        assert all(result.equal(results[0]) for result in results[1:])
        assert len(results[0].unique()) > 1


def test_rounding_decides_only_within_a_hundredth_of_a_millimetre():
    points, boxes = on_edges(5000, 70)

    def share_held(growth):
        grown = boxes + torch.tensor([0, 0, 0, growth, growth, growth, 0])
        own = torch.arange(5000)
        return ascend_ops.points_in_boxes(points, grown)[0, own, own % 70].float().mean()

    assert share_held(-2e-5) == 0 and 0.3 < share_held(0) < 0.7 and share_held(2e-5) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("quarters", [-2, -1, 0, 1, 2])
def test_quarter_turns_leave_the_sides_open(quarters, dtype):
    points = torch.cartesian_prod(*[torch.arange(-50.0, 51)] * 2, torch.zeros(1))
    sizes = (2, 100) if quarters % 2 else (100, 2)
    box = torch.tensor([[[0, 0, 0, *sizes, 0, quarters * math.pi / 2]]], dtype=dtype)
    inside = ascend_ops.points_in_boxes(points[None], box).flatten()
    assert inside.equal((points[:, 0].abs() < 50) & (points[:, 1] == 0))
