"""What the table does not check: waits, capture, bad indices, and runs that cross the cores."""

import math
from functools import partial

import pytest
import torch

import ascend_emulator
import ascend_ops
from ascend_ops.npu import key_runs, use_route
from ascend_ops.npu.fused import launch
from ascend_ops.npu.fused import scatter_rows as fused
from ascend_ops.testing import TABLE, Call, recorded_kernels
from ascend_ops.testing.rows.bev_pool import pool_call
from ascend_ops.testing.rows.scatter_rows import random_index
from ascend_ops.testing.table import normal
from ascend_ops.tuning import variants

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


def use_cores(monkeypatch, count):
    for module in fused, launch:
        monkeypatch.setattr(module, "core_count", lambda _: count)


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


@pytest.mark.machines("a2", slow=["950", "a2-races"])
def test_fused_bev_pool_on_adjacent_pixels_shared_depths_and_several_spans_a_core(monkeypatch):
    """Two cores leave each one many windows of keys, and many tiles of the depths' terms."""
    monkeypatch.setattr(fused, "_SPAN", 1000)
    use_cores(monkeypatch, 2)
    depth, features, at, _, cell = pool_call("", 11_000, depths=900, rows=300, cells=9).tensors
    at[:7000], depth[0], features[-1, 0] = 400, math.inf, math.nan
    pixel = torch.arange(len(at)) % 299
    pixel[5], at[5], cell[5] = 299, 1, 0
    inputs = depth, features, at, pixel, cell

    def pooled(depth, features, *indices):
        leaves = [each.detach().requires_grad_() for each in (depth, features)]
        out = ascend_ops.bev_pool(*leaves, *indices, 9)
        return out, *torch.autograd.grad(out, leaves, normal(9, 3).to(out.device))

    with use_route("fused"):
        found = pooled(*on_npu(inputs))
    assert_close(found, pooled(*inputs), rtol=1e-5, atol=1e-3)


def runs_of_every_length():
    """A shuffled index, and an odd number of rows. Runs end on both sides of a tile's edges."""
    lengths = torch.tensor([1, 31, 32, 33, 30, 1, 129, 255, 2, 0, 1500, *range(1, 20), 2300, 3])
    index = torch.arange(len(lengths)).repeat_interleave(lengths)
    return index[normal(len(index)).argsort()], len(lengths)


@pytest.mark.machines("a2", slow=["950", "a2-races"])
@pytest.mark.parametrize("cores", [1, 7])
def test_fused_scatter_rows_finds_the_argmax_in_any_tile_of_any_core(cores, monkeypatch):
    use_cores(monkeypatch, cores)
    index, groups = runs_of_every_length()
    rows = normal(len(index), 67, seed=1).mul(torch.linspace(0, 8, 67)).round() - 30
    rows[1000::301, 5], rows[:, 6], rows[3000:, 7] = math.nan, -math.inf, math.inf
    with use_route("fused"):
        _, found = torch.ops.ascend_ops.scatter_rows_with_argmax(rows.npu(), index.npu(), groups)
    for group, argmax in enumerate(found.tolist()):
        members = (index == group).nonzero().numpy()[:, 0]
        expected = members[rows.numpy()[members].argmax(0)] if len(members) else [-1] * 67
        assert argmax == list(expected)


@pytest.mark.machines("a2", slow=["950", "a2-uncached"])
def test_fused_bev_pool_of_80_channels_and_an_odd_number_of_points(monkeypatch):
    use_cores(monkeypatch, 3)
    cell, cells = runs_of_every_length()
    depth, features = normal(len(cell)).mul(4).round(), normal(len(cell), 80).mul(4).round()
    point = torch.arange(len(cell))
    with use_route("fused"):
        out = ascend_ops.bev_pool(*on_npu([depth, features, point, point, cell]), cells)
    expected = torch.zeros(cells, 80).index_add_(0, cell, depth[:, None] * features)
    assert len(cell) % 2 and torch.equal(out.cpu(), expected)


@on_each_route
def test_a_nan_in_a_long_group_of_scatter_rows_stays_there(route, monkeypatch):
    use_cores(monkeypatch, 1)
    rows, index = torch.ones(600, 1), torch.arange(600) // 300
    rows[0] = math.nan
    with use_route(route):
        out = ascend_ops.scatter_rows(rows.npu(), index.npu(), 2)
    assert_close(out, torch.tensor([[math.nan], [300]]))


@on_each_route
def test_scatter_rows_of_one_row_with_a_strided_index(route):
    rows, index = normal(1, 3), torch.tensor([[1, 7]]).npu()[:, 0]
    with use_route(route), ascend_emulator.costs() as costs:
        out = ascend_ops.scatter_rows(rows.npu(), index, 2)
    assert_close(out, torch.cat([rows * 0, rows]))
    assert costs.on_ai_cpu == 0


@pytest.mark.slow
@pytest.mark.machines("a2")
@pytest.mark.parametrize("name", ["scatter_rows", "bev_pool"])
def test_the_samples_let_tune_prove_the_kernels_for_any_number_of_channels(name, monkeypatch):
    (row,) = (row for row in TABLE if row.name == name)

    def variants_of(calls):
        launched = set()
        monkeypatch.setattr(variants, "LISTENERS", [launched.add])
        with use_route("fused"):
            for call in calls:
                row.run(call.to("npu"))
        return launched

    def calls_with(channels):
        depth, features, at, pixel, cell, cells = pool_call("", 7, channels).args
        if name == "bev_pool":
            yield Call("", depth, features, at, pixel, cell, cells)
            yield Call("", None, features, None, pixel, cell, cells)
        else:
            yield from (Call("", features, cell, cells, reduce) for reduce in ("sum", "max"))

    proven = variants_of(call for call in row.samples() if call.tensors[0].dtype is torch.float32)
    needed = variants_of(call for channels in (1, 64, 80, 97, 300) for call in calls_with(channels))
    assert needed and needed <= proven
