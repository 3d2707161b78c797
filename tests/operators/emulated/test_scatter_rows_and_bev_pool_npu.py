"""What the table does not check: waits, capture, bad indices, and runs that cross the cores."""

import math
from functools import partial

import pytest
import torch

import ascend_emulator
import ascend_ops
from ascend_ops.npu import key_runs, use_route
from ascend_ops.testing import recorded_kernels
from ascend_ops.testing.rows.bev_pool import pool_call
from ascend_ops.testing.rows.scatter_rows import random_index
from ascend_ops.testing.table import normal

on_each_route = pytest.mark.parametrize(
    "route", ["stock", pytest.param("fused", marks=pytest.mark.machines("a2", slow=["950"]))]
)
assert_close = partial(torch.testing.assert_close, check_device=False, equal_nan=True)


def step(depth, features, depth_index, feature_index, cell_index, rows):
    """Every result and gradient of both operators, for 9 groups."""
    leaves = depth, features, rows = [x.detach().requires_grad_() for x in (depth, features, rows)]
    outs = [ascend_ops.scatter_rows(rows, cell_index, 9, reduce) for reduce in ("mean", "max")]
    outs.append(ascend_ops.bev_pool(depth, features, depth_index, feature_index, cell_index, 9))
    ends = [out.detach() for out in outs]
    return [*ends, *torch.autograd.grad(outs, leaves, ends)]


def tensors(points=60):
    return [*pool_call("", points).tensors, normal(points, 3, seed=2)]


def on_npu(tensors):
    return [tensor.npu() for tensor in tensors]


@on_each_route
def test_scatter_rows_and_bev_pool_stay_on_the_ai_core_in_as_many_launches(route):
    launches = []
    for inputs in on_npu(tensors(300)), on_npu(tensors(3000)):
        with use_route(route), recorded_kernels() as kernels, ascend_emulator.record() as calls:
            step(*inputs)
        assert {kernel for _, kernel in kernels} == {route}
        assert not [call for call in calls if call.get("kind") in ("d2h", "h2d")]
        assert not [call for call in calls if call.get("ai_cpu")]
        launches.append(len([call for call in calls if "read" in call]))
    assert launches[1] <= launches[0]


@on_each_route
def test_scatter_rows_and_bev_pool_replay_on_other_points_and_skip_bad_indices(route):
    static, graph = on_npu(tensors()), torch.npu.NPUGraph()
    with use_route(route):
        step(*static)
        with torch.npu.graph(graph):
            results = step(*static)

    good = [tensor.flip(0) for tensor in tensors()]
    depth, features, at, feature, cell, rows = (tensor.clone() for tensor in good)
    cell[:4] = torch.tensor([9, 2**32 + 1, 2**63 - 1, -(2**63)])
    good[4][:4] = -1
    for tensor, values in zip(static, (depth, features, at, feature, cell, rows), strict=True):
        tensor.copy_(values)
    graph.replay()
    expected = step(*good)
    assert_close(results, expected)

    at[4:7], feature[7:10] = torch.tensor([50, -1, 2**32]), torch.tensor([7, -1, 2**32])
    static[2].copy_(at), static[3].copy_(feature)
    graph.replay()
    good[4][:10] = -1
    assert_close(results[2:5], step(*good)[2:5])


def ties_and_nans():
    """Two long groups of negative values among short ones, and half of the rows skipped."""
    index = torch.cat([random_index(700, -40, 40), random_index(1300, 10, 12)])
    rows = -normal(len(index), 3).abs().mul(4).round()
    rows[::97, 0], rows[:, 1] = math.nan, rows[:, 1] - 1
    return rows, index


def assert_maxima_are_the_cpus(rows, index):
    expected = torch.ops.ascend_ops.scatter_rows_with_argmax(rows, index, 44)
    found = torch.ops.ascend_ops.scatter_rows_with_argmax(rows.npu(), index.npu(), 44)
    assert_close(found, expected, rtol=0, atol=0)
    assert not found[0].cpu()[expected[0] == 0].signbit().any()


@on_each_route
def test_scatter_rows_takes_the_first_nan_or_else_the_first_maximum(route):
    with use_route(route):
        assert_maxima_are_the_cpus(*ties_and_nans())


def test_scatter_rows_and_bev_pool_on_a_chip_without_embedding_bags(monkeypatch):
    monkeypatch.setattr(key_runs, "CHIPS_WITH_BAGS", ())
    assert_maxima_are_the_cpus(*ties_and_nans())
    assert_close(step(*on_npu(tensors())), step(*tensors()))


@pytest.mark.machines("a2", slow=["950", "950-races"])
def test_fused_scatter_rows_and_bev_pool_join_runs_across_tiles_cores_and_channel_blocks():
    inputs = [*pool_call("", 8000, channels=131, cells=3).tensors, normal(8000, 67)]
    with use_route("fused"):
        found = step(*on_npu(inputs))
    for tensor, expected in zip(found, step(*inputs), strict=True):
        assert_close(tensor, expected, rtol=0, atol=1e-5 * expected.abs().max())
