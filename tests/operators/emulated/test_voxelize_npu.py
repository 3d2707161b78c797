"""The routes of the voxel operators over several tiles, their costs, and their replay."""

import pytest
import torch
from support.fused_kernels import assert_lean

import ascend_emulator
import ascend_ops
from ascend_ops.testing import recorded_kernels
from ascend_ops.testing.table import normal

ROUTES = ["stock", "fused"]
GRID = (0.7, 0.7, 1.1), (-4.2, -2.8, -2.2, 4.2, 2.8, 2.2)
# Long runs that cross the ends of tiles, short ones, and points outside.
POINTS = normal(3073, 5) * normal(3073, 1, seed=1) ** 3


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("limits", [(13, 150), (1024, 2)])
@pytest.mark.parametrize("route", ROUTES)
def test_voxelize_waits_once_divides_nothing_and_its_launches_do_not_grow(route, limits):
    launches = set()
    for points in POINTS[:300], POINTS:
        on_device = points.npu()
        with ascend_ops.npu.use_route(route), ascend_emulator.costs() as used:
            results = ascend_ops.voxelize(on_device, *GRID, *limits)
        assert_equal(results, ascend_ops.voxelize(points, *GRID, *limits))
        assert (used.waits, used.fallbacks, used.on_ai_cpu) == (1, 0, 0)
        assert not any("Div" in call.get("call", "") for call in used.trace)
        launches.add(used.launches)
    assert len(launches) == 1
    if route == "fused":
        assert_lean(used.trace)


@pytest.mark.parametrize("route", ROUTES)
def test_padded_voxelize_and_voxel_cells_replay_on_other_points(route):
    def both(points):
        cells = ascend_ops.voxel_cells(points, *GRID)
        return cells, *ascend_ops.padded_voxelize(points, *GRID, 3, 200)

    points, graph = torch.zeros_like(POINTS[:1100]).npu(), torch.npu.NPUGraph()
    with ascend_ops.npu.use_route(route), recorded_kernels() as ran:
        with ascend_emulator.costs() as used:
            both(points)
        with torch.npu.graph(graph):
            results = both(points)
    assert (used.waits, used.fallbacks, used.on_ai_cpu) == (0, 0, 0)
    assert {name for _, name in ran} == {route}
    points.copy_(POINTS[:1100])
    graph.replay()
    assert_equal(results, both(POINTS[:1100]))


@pytest.mark.parametrize(
    ("grid", "max_points"),
    [(GRID, 1025), (((0.005,) * 3, (-5,) * 3 + (5,) * 3), 2), (((1e-4, 1, 1), GRID[1]), 2)],
    ids=["many points", "wide keys", "many edges"],
)
def test_the_fused_route_leaves_the_largest_calls_to_the_stock_route(grid, max_points):
    with ascend_ops.npu.use_route("fused"), recorded_kernels() as ran:
        results = ascend_ops.voxelize(POINTS.npu(), *grid, max_points, 9)
    assert [name for _, name in ran] == ["stock"]
    assert_equal(results, ascend_ops.voxelize(POINTS, *grid, max_points, 9))
