"""The routes of sparse_conv3d on real grids and bad sites: results, waits and launches."""

import pytest
import torch

import ascend_emulator
import ascend_ops
from ascend_ops.meta.sparse_conv3d import strided_shape
from ascend_ops.npu import sparse_columns
from ascend_ops.npu import sparse_conv3d as stock
from ascend_ops.sparse_conv3d import SPARSE_NEIGHBOURS, SPARSE_PRODUCT, SPARSE_REVERSE, SPARSE_SITES
from ascend_ops.testing import recorded_kernels
from ascend_ops.testing.rows.sparse_conv3d import random_sites
from ascend_ops.testing.table import normal

ROUTES = pytest.mark.parametrize("route", ["stock", "fused"])
SHAPE = [41, 1440, 1440]
STRIDED = {"stride": 2, "padding": 1}
LAYERS = pytest.mark.parametrize("layer", [{"submanifold": True}, STRIDED], ids=["kept", "strided"])


def far_corner(count, grid=(2, 3, 4, 5)):
    """Sites at the end of a batch of 24 real grids, whose keys need all of 31 bits."""
    return random_sites(count, grid) + (torch.tensor([24, *SHAPE]) - torch.tensor(grid)).int()


def step(device, features, sites, weight, **layer):
    """The layer's results and gradients, and what they cost."""
    leaves = [each.to(device, copy=True).requires_grad_() for each in (features, weight)]
    sites = sites.to(device)
    with ascend_emulator.costs() as costs:
        out, targets = ascend_ops.sparse_conv3d(leaves[0], sites, SHAPE, leaves[1], **layer)
        grads = torch.autograd.grad(out, leaves, out)
    return [each.detach().cpu() for each in (out, targets, *grads)], costs


def checked_step(route, count, channels=4, kernel=(3, 3, 3), **layer):
    weight = normal(4, channels, *kernel, seed=1) / channels
    arguments = normal(count, channels), far_corner(count), weight
    with ascend_ops.npu.use_route(route), recorded_kernels() as ran:
        results, costs = step("npu", *arguments, **layer)
    assert [name for _, name in ran].count(route) >= 4  # the table, the product and its gradients
    torch.testing.assert_close(results, step("cpu", *arguments, **layer)[0], rtol=1e-4, atol=1e-3)
    return costs


@ROUTES
@LAYERS
def test_waits_and_launches_depend_on_neither_the_sites_nor_the_taps(route, layer):
    few, many = checked_step(route, 9, kernel=(1, 3, 3), **layer), checked_step(route, 90, **layer)
    assert few.launches == many.launches
    assert many.on_ai_cpu == 0 and many.waits == (layer is STRIDED)


@ROUTES
@pytest.mark.parametrize("batch_size", [24, None])
def test_a_table_whose_targets_are_few_unsorted_and_partly_off_the_grid(route, batch_size):
    sites = far_corner(2600, (2, 3, 20, 30))
    targets = torch.cat([sites[:1100] // torch.tensor([1, 1, 2, 3]).int(), sites[:5], -sites[:5]])
    geometry = SHAPE, batch_size, [2, 1, 3], [1, 2, 3], [1, 0, 2], [1, 1, 3]
    with ascend_ops.npu.use_route(route), recorded_kernels() as ran:
        table = SPARSE_NEIGHBOURS.op(sites.npu(), targets.npu(), *geometry).cpu()
    assert [name for _, name in ran] == [route]
    assert table.equal(SPARSE_NEIGHBOURS.op(sites, targets, *geometry))
    assert (table >= 0).sum() > 3000


def on_route(route, operator, tensor, *settings):
    with ascend_ops.npu.use_route(route), recorded_kernels() as ran:
        result = operator.op(tensor.npu(), *settings).cpu()
    assert [name for _, name in ran] == [route]
    return result


@ROUTES
@pytest.mark.parametrize("transposed", [False, True])
def test_sites_of_a_window_whose_stride_and_dilation_share_a_factor(route, transposed):
    sites = random_sites(30, (2, 9, 9, 9))
    geometry = [9] * 3, 2, [7, 30, 5], [5, 2, 3], [4, 5, 2], [2, 0, 1], [2, 3, 2], transposed
    found = on_route(route, SPARSE_SITES, sites, *geometry)
    assert len(found) > 0 and found.equal(SPARSE_SITES.op(sites, *geometry))


@ROUTES
@pytest.mark.machines("a2", slow=["950", "a2-races"])
def test_sites_and_a_reverse_of_many_tiles_at_the_end_of_a_long_axis(route):
    """The fused route divides these coordinates by 7 in float32."""
    shape, window = [5, 9, 2**20 - 20], ([3, 3, 9], [2, 1, 7], [1, 1, 4], [1, 1, 1])
    sites = random_sites(7000, (2, 5, 9, 400)) + torch.tensor([0, 0, 0, shape[2] - 400]).int()
    geometry = shape, 2, strided_shape(shape, *window), *window, False
    targets = SPARSE_SITES.op(sites, *geometry)
    assert on_route(route, SPARSE_SITES, sites, *geometry).equal(targets)
    table = SPARSE_NEIGHBOURS.op(sites, targets, shape, 2, *window)
    expected = SPARSE_REVERSE.op(table, len(sites))
    table[table < 0] = (
        torch.tensor([-1, -(2**31), 7000, 2**31 - 1])
        .int()
        .repeat(table.numel())[: (table < 0).sum()]
    )
    assert on_route(route, SPARSE_REVERSE, table, len(sites)).equal(expected)


@ROUTES
@LAYERS
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_site_off_the_grid_is_no_neighbour_and_a_repeated_one_does_no_harm(route, layer, dtype):
    """The emulator fails any access out of bounds."""
    good, weight = far_corner(40).to(dtype), normal(4, 4, 3, 3, 3, seed=1)
    most = torch.iinfo(dtype).max
    bad = [[23, 40, 1438, 1440], [23, 40, 1439, -1], [23, 41, 1439, 1439], [most] * 4, [~most] * 4]
    sites, features = torch.cat([good, torch.tensor(bad, dtype=dtype)]), normal(45, 4)
    expected = step("cpu", features[:40], good, weight, **layer)[0]
    with ascend_ops.npu.use_route(route):
        results = step("npu", features, sites, weight, **layer)[0]
        repeated = step("npu", features, good[torch.arange(45) % 7], weight, **layer)[0]
    rows = 40 if "submanifold" in layer else None
    torch.testing.assert_close([each[:rows] for each in results[:2]], expected[:2])
    assert all(each.isfinite().all() for each in repeated)


@ROUTES
def test_entries_out_of_range_are_skipped(route):
    table = torch.tensor([[2, 3], [2**31 - 1, 0], [-(2**31), -2]], dtype=torch.int32)
    features, weight = torch.arange(1.0, 4)[:, None], torch.ones(2, 1, 1)
    with ascend_ops.npu.use_route(route):
        out = SPARSE_PRODUCT.op(features.npu(), table.npu(), weight.npu(), None, False)
    assert out.flatten().tolist() == [3, 1, 0]


@pytest.mark.parametrize(("sites", "route"), [(2**22, "fused"), (2**22 + 1, "stock")])
def test_the_last_of_millions_of_sites_after_gaps_of_any_length(sites, route):
    gaps = torch.tensor([1, 2, 7, 8, 9, 15, 16, 17, 33, 65, 129, 257, 470, 1, 1000, 1500])
    table = torch.full([gaps.sum() + 20, 1], -1, dtype=torch.int32)
    table[gaps.cumsum(0), 0] = sites - 1 - torch.arange(len(gaps), dtype=torch.int32) * 200_000
    features, weight = torch.arange(1.0, sites + 1)[:, None], torch.ones(1, 1, 1)
    with ascend_ops.npu.use_route("fused"), recorded_kernels() as ran:
        out = SPARSE_PRODUCT.op(features.npu(), table.npu(), weight.npu(), None, False)
    assert [name for _, name in ran] == [route]
    assert torch.equal(out.cpu(), table + 1.0)


@ROUTES
def test_a_large_call_goes_in_blocks(route, monkeypatch):
    whole = checked_step(route, 70, submanifold=True)
    monkeypatch.setattr(stock, "_KEYS_AT_ONCE", 1000)
    monkeypatch.setattr(sparse_columns, "_SCRATCH_BYTES", 25_000)
    monkeypatch.setattr(sparse_columns, "_RUN", 16)
    assert checked_step(route, 70, submanifold=True).launches > whole.launches


@ROUTES
def test_the_columns_take_no_more_memory_than_the_features_and_the_result(route, monkeypatch):
    monkeypatch.setattr(sparse_columns, "_LEAST_BYTES", 0)
    features, weight = normal(2000, 16).npu(), normal(27, 16, 16).npu()
    table = torch.full((2000, 27), -1, dtype=torch.int32).npu()
    with ascend_ops.npu.use_route(route), ascend_emulator.costs() as costs:
        out = SPARSE_PRODUCT.op(features, table, weight, None, False)
    padded_copy = features.nbytes * 1.1 * (route == "stock")
    assert costs.scratch <= features.nbytes + out.nbytes + padded_copy


@ROUTES
def test_a_product_with_too_many_terms_for_one_call(route):
    checked_step(route, 12, channels=180, submanifold=True)


@ROUTES
def test_a_graph_replays_a_submanifold_layer_on_other_sites(route):
    features, sites, weight = normal(30, 4), far_corner(30), normal(4, 4, 3, 3, 3)
    on_npu, graph = (features.npu(), (sites // 2).npu(), SHAPE, weight.npu()), torch.npu.NPUGraph()
    with ascend_ops.npu.use_route(route):
        ascend_ops.sparse_conv3d(*on_npu, submanifold=True)
        with torch.npu.graph(graph):
            out, _ = ascend_ops.sparse_conv3d(*on_npu, submanifold=True)
    on_npu[1].copy_(sites)
    graph.replay()
    expected, _ = ascend_ops.sparse_conv3d(features, sites, SHAPE, weight, submanifold=True)
    torch.testing.assert_close(out.cpu(), expected)
