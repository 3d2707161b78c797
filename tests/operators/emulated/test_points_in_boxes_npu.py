"""Both routes of points_in_boxes give the CPU's answer on an edge, and wait for nothing."""

import pytest
import torch
from support.fused_kernels import assert_lean

import ascend_emulator
import ascend_ops
from ascend_ops.testing import recorded_kernels
from ascend_ops.testing.rows.points_in_boxes import on_edges, scene

ROUTES = pytest.mark.parametrize("route", ["stock", "fused"])
FORMS = pytest.mark.parametrize("first", [False, True])


def launches_of(route, first, points, boxes):
    """Also checks the result."""
    on_npu = points.npu(), boxes.npu()
    with (
        ascend_ops.npu.use_route(route),
        recorded_kernels() as ran,
        ascend_emulator.costs() as costs,
    ):
        result = ascend_ops.points_in_boxes(*on_npu, first=first)
    assert [name for _, name in ran] == [route]
    assert costs.waits == costs.on_ai_cpu == 0
    assert result.cpu().equal(ascend_ops.points_in_boxes(points, boxes, first=first))
    if route == "fused":
        assert_lean(costs.trace)
    return costs.launches


@ROUTES
@FORMS
def test_points_on_edges_in_as_many_launches_as_a_few_points(route, first):
    many, few = on_edges(3500, 30), on_edges(9, 2)
    assert launches_of(route, first, *many) == launches_of(route, first, *few)


@ROUTES
@FORMS
def test_a_large_call_goes_in_blocks(route, first, monkeypatch):
    scenes = scene(2, 50, 5), scene(5, 9, 5)
    whole = launches_of(route, first, *scenes[0])
    monkeypatch.setitem(ascend_ops.points_in_boxes.__globals__, "_PAIRS_AT_ONCE", 100)
    monkeypatch.setattr("ascend_ops.npu.fused.points_in_boxes._SCRATCH_BYTES", 340)
    assert all(launches_of(route, first, *each) > whole for each in scenes)


@ROUTES
def test_a_graph_replays_on_other_boxes(route):
    points, boxes = scene(1, 50, 5)
    on_npu, graph = (points.npu(), torch.zeros_like(boxes).npu()), torch.npu.NPUGraph()
    with ascend_ops.npu.use_route(route):
        ascend_ops.points_in_boxes(*on_npu, first=True)
        with torch.npu.graph(graph):
            found = ascend_ops.points_in_boxes(*on_npu, first=True)
    on_npu[1].copy_(boxes)
    graph.replay()
    assert found.cpu().equal(ascend_ops.points_in_boxes(points, boxes, first=True))
