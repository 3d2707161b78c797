"""What the table's small samples do not reach: threads, sparse keys, streams and bad indices."""

import pytest
import torch

import ascend_ops
from ascend_ops.library.cpu import WIDTHS, use_cpu_kernel
from ascend_ops.testing.rows.scatter_rows import random_index
from ascend_ops.testing.table import normal

ROWS = 70_000
INDICES = {
    "dense": (random_index(ROWS, -50, 3000), 3100),
    "sparse": (random_index(ROWS, -1, 300) * 997, 300_000),
    "one group": (torch.ones(ROWS, dtype=torch.int32), 3),
}


def with_gradients(function, *leaves):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    out = function(*leaves)
    grad = (torch.arange(out.numel()) % 7 - 3).view_as(out).to(out.dtype)
    return out.detach(), *torch.autograd.grad(out, leaves, grad)


def alike_on_any_threads(function, *leaves):
    before, results = torch.get_num_threads(), []
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            results.append(with_gradients(function, *leaves))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
    return results[0]


@pytest.mark.parametrize(("reduce", "channels"), [("mean", 3), ("mean", 6), ("max", 3)])
@pytest.mark.parametrize(("index", "groups"), INDICES.values(), ids=INDICES)
def test_scatter_rows_equals_scatter_reduce_on_any_threads(index, groups, reduce, channels):
    def by_torch(rows):
        places = index[index >= 0, None].long().expand(-1, channels)
        how = reduce.replace("max", "amax")
        return rows.new_zeros(groups, channels).scatter_reduce(
            0, places, rows[index >= 0], how, include_self=False
        )

    rows = normal(ROWS, channels)
    found = alike_on_any_threads(lambda x: ascend_ops.scatter_rows(x, index, groups, reduce), rows)
    torch.testing.assert_close(found, with_gradients(by_torch, rows.double()), check_dtype=False)


@pytest.mark.parametrize(("cell", "cells"), INDICES.values(), ids=INDICES)
def test_bev_pool_equals_index_add_on_any_threads(cell, cells):
    at, feature, kept = random_index(ROWS, 0, ROWS, seed=1), random_index(ROWS, 0, 500), cell >= 0

    def by_torch(depth, features):
        products = depth[at[kept], None] * features[feature[kept]]
        return features.new_zeros(cells, 3).index_add(0, cell[kept], products)

    tables = normal(ROWS), normal(500, 3)
    found = alike_on_any_threads(
        lambda *both: ascend_ops.bev_pool(*both, at, feature, cell, cells), *tables
    )
    expected = with_gradients(by_torch, *(table.double() for table in tables))
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("groups", [2, ROWS], ids=["read in order", "sorted"])
def test_scatter_rows_finds_the_first_tie_or_nan_across_threads_and_pieces(groups):
    rows, index = torch.full((ROWS, 9), -1.0), torch.ones(ROWS, dtype=torch.int64)
    rows[5000:, 1], rows[60_000:, 2], rows[[30_000, 69_000], 3] = 2, 2, torch.nan

    out, _ = alike_on_any_threads(lambda x: ascend_ops.scatter_rows(x, index, groups, "max"), rows)
    assert out[1, :4].nan_to_num(7).tolist() == [-1, 2, 2, 7]
    _, argmax = torch.ops.ascend_ops.scatter_rows_with_argmax(rows, index, groups)
    assert argmax[:2, :4].tolist() == [[-1] * 4, [0, 5000, 60_000, 30_000]]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("channels", [16, 19], ids=["in the result", "in a table"])
def test_scatter_rows_finds_maxima_without_a_gradient(channels, threads, set_threads):
    set_threads(threads)
    # Most groups lie in one thread's rows, and group 0 in those of all.
    index = torch.where(torch.arange(ROWS) % 50 == 0, 0, torch.arange(ROWS) // 100 * 2)
    rows = normal(ROWS, channels)
    rows[:, 0], rows[[101, 35_000, 69_990], [1, 2, 3]] = -0.0, torch.nan
    places = index[:, None].expand_as(rows)
    expected = torch.zeros(1500, channels).scatter_reduce(
        0, places, rows, "amax", include_self=False
    )

    out = ascend_ops.scatter_rows(rows, index, 1500, "max")
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)
    assert not out[:, 0].signbit().any()


@pytest.mark.parametrize("channels", [32, 31], ids=["in the result", "in a table"])
@pytest.mark.parametrize("crowd", [0, 40_000, ROWS], ids=["even", "crowded", "all skipped"])
def test_scatter_rows_shares_out_the_groups_of_a_large_table(crowd, channels, set_threads):
    set_threads(3)
    rows, index = normal(ROWS, channels).mul(2).round(), random_index(ROWS, -9, 8500).long()
    index[:crowd] = -1 if crowd == ROWS else 4000
    listed = (index >= 0).nonzero()
    places, values = index[listed].expand(-1, channels), rows[listed[:, 0]]
    maxima = torch.zeros(8600, channels).scatter_reduce(
        0, places, values, "amax", include_self=False
    )
    candidates = torch.where(values == maxima.gather(0, places), listed, ROWS)
    firsts = torch.full(maxima.shape, -1).scatter_reduce(
        0, places, candidates, "amin", include_self=False
    )

    assert ascend_ops.scatter_rows(rows, index, 8600, "max").equal(maxima)
    out, argmax = torch.ops.ascend_ops.scatter_rows_with_argmax(rows, index, 8600)
    assert out.equal(maxima) and argmax.long().equal(firsts)
    index[-1] = 8600
    with pytest.raises(IndexError, match="8600"):
        ascend_ops.scatter_rows(rows, index, 8600, "max")


@pytest.mark.parametrize("groups", [5, 200], ids=["read in order", "sorted"])
def test_scatter_rows_finds_the_maxima_of_long_rows(groups):
    rows, index = normal(1_000, 515), random_index(1_000, 0, groups)
    expected = torch.zeros(groups, 515).scatter_reduce(
        0, index[:, None].long().expand_as(rows), rows, "amax", include_self=False
    )
    assert ascend_ops.scatter_rows(rows, index, groups, "max").equal(expected)


def test_scatter_rows_streams_large_results_whole():
    rows, index = normal(1, 64) + torch.arange(ROWS)[:, None], torch.arange(ROWS) - 5
    out, by_rows = with_gradients(lambda x: ascend_ops.scatter_rows(x, index, ROWS, "max"), rows)
    grad = (torch.arange(out.numel()) % 7 - 3.0).view_as(out)
    assert out[:-5].equal(rows[5:]) and not out[-5:].any()
    assert by_rows[5:].equal(grad[:-5]) and not by_rows[:5].any()


@pytest.mark.parametrize("kernel", WIDTHS)
def test_scatter_rows_names_an_index_that_is_too_large(kernel):
    index, said = (
        torch.tensor([0, -1, 2**32]),
        r"^scatter_rows: index .*3\), got 4294967296 at .* 2",
    )
    index = torch.cat([index, torch.zeros(97, dtype=torch.int64)])
    for reduce, channels in ("sum", 2), ("sum", 6), ("max", 0), ("max", 16):
        rows = torch.ones(100, channels, requires_grad=channels > 0)
        with use_cpu_kernel(kernel), pytest.raises(IndexError, match=said):
            ascend_ops.scatter_rows(rows, index, 3, reduce)


@pytest.mark.parametrize("kernel", WIDTHS)
def test_bev_pool_names_an_index_out_of_range(kernel):
    tables = {"depth": torch.ones(4), "features": torch.ones(3, 2)}
    good = dict.fromkeys(["depth_index", "feature_index", "cell_index"], torch.tensor([0, 1]))
    for name, bad in zip([*good, *good], [4, 3, 5, -1, -1], strict=False):
        said = f"^bev_pool: {name} .* got {bad} at position 1"
        with use_cpu_kernel(kernel), pytest.raises(IndexError, match=said):
            ascend_ops.bev_pool(**tables, **good | {name: torch.tensor([0, bad])}, cells=5)
