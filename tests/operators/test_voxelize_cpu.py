"""The voxel operators at sizes that take threads and streaming, and beside spconv."""

import io
import platform

import numpy as np
import pytest
import torch
from support.documentation import ROOT

import ascend_ops
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel
from ascend_ops.testing.rows.voxelize import on_edges
from ascend_ops.testing.table import normal

GRID = (0.1, 0.1, 0.2), (-3.2, -3.2, -1.0, 3.2, 3.2, 1.0)


@pytest.mark.parametrize(("columns", "max_points"), [(5, 23), (3, 1), (3, 700)])
@pytest.mark.parametrize("function", [ascend_ops.voxelize, ascend_ops.padded_voxelize])
def test_a_large_cloud_on_any_number_of_threads(function, columns, max_points, set_threads):
    arguments = normal(40_001, columns), *GRID, max_points, 601 if max_points == 700 else 10_001
    with use_cpu_kernel("reference"):
        expected = function(*arguments)
    for threads, kernel in zip((1, 3, 2), CPU_KERNELS[1:] * 3, strict=False):
        set_threads(threads)
        with use_cpu_kernel(kernel):
            torch.testing.assert_close(function(*arguments), expected, rtol=0, atol=0)


@pytest.mark.parametrize("max_voxels", [1, 3_000, 300_000])
@pytest.mark.parametrize("sides", [(50, 70, 9), (2048, 2048, 512), (2048, 2048, 1024)])
def test_threads_that_share_out_the_cells_number_them_as_one(sides, max_voxels, set_threads):
    """The keys of the grids take 17, 31 and 32 bits. The points crowd into the last corner."""
    points = torch.tensor(sides) - 0.5 - (normal(300_001, 3) * 9 + 12).round()
    grid = (1, 1, 1), (0, 0, 0, *sides)
    with use_cpu_kernel("reference"):
        expected = ascend_ops.voxelize(points, *grid, 4, max_voxels)
    for threads, kernel in zip((9, 3, 2), CPU_KERNELS[1:] * 3, strict=False):
        set_threads(threads)
        with use_cpu_kernel(kernel):
            found = ascend_ops.voxelize(points, *grid, 4, max_voxels)
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_voxelize_takes_memory_for_the_voxels_found_and_saves_nothing_else():
    points = normal(999, 4) + 1e-3
    voxels, cells, _ = ascend_ops.voxelize(points, (1e-4,) * 3, (-50,) * 3 + (50,) * 3, 2, 2**62)
    assert len(cells) == 999 and voxels.untyped_storage().nbytes() < 1.07 * voxels.nbytes
    torch.save(voxels, saved := io.BytesIO())
    stored = torch.empty(0).set_(torch.load(io.BytesIO(saved.getvalue())).untyped_storage())
    assert stored.count_nonzero() == points.numel()


def test_voxelize_passes_gradients_to_rows_past_the_first_digit():
    points = torch.full((70_000, 3), 9.0)
    points[[65_535, 69_999]] = 0
    ascend_ops.voxelize(points.requires_grad_(), *GRID, 3, 5)[0].sum().backward()
    assert points.grad.sum(1).nonzero().flatten().tolist() == [65_535, 69_999]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="spconv has only x86 wheels")
@pytest.mark.parametrize("limits", [(5, 90_000), (2, 3_000)])
def test_voxelize_equals_spconv_bit_for_bit(limits, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / ".venv" / "spconv")
    from spconv.pytorch.utils import PointToVoxel

    edges = torch.nn.functional.pad(on_edges(*GRID, 5_000), (0, 1))
    points = torch.cat([normal(90_000, 4), edges])[np.random.default_rng(0).permutation(105_000)]
    expected = PointToVoxel(*map(list, GRID), 4, *limits[::-1])(points)
    torch.testing.assert_close(
        ascend_ops.voxelize(points, *GRID, *limits), expected, rtol=0, atol=0
    )
