"""The base of the point operators' NPU routes, against NumPy."""

import numpy as np
import pytest
import torch

import ascend_emulator
from ascend_ops.npu import key_runs

BOUNDS = [5, 2**26 + 3, key_runs.MAX_INT32_BOUND, key_runs.MAX_INT32_BOUND + 1, key_runs.MAX_BOUND]


def keys_up_to(bound, count, seed=0):
    """Many repeats, and neighbours that float32 cannot tell apart."""
    rng = np.random.default_rng(seed)
    near = rng.choice([0, bound // 3, 2**30, 2**31, 2**32, bound], count)
    keys = np.clip(near + rng.integers(-3, 4, count), 0, bound)
    return keys, torch.from_numpy(keys).to(key_runs.key_dtype(bound)).npu()


@pytest.mark.parametrize("count", [0, 1, 300])
@pytest.mark.parametrize("bound", BOUNDS)
def test_runs_and_searches(bound, count):
    keys, on_device = keys_up_to(bound, count)
    table, table_on_device = keys_up_to(bound, count // 20, seed=1)
    with ascend_emulator.costs() as used:
        runs = key_runs.find_runs(on_device, bound)
        found = key_runs.find_keys(table_on_device, on_device, bound)
    assert (used.waits, used.fallbacks, used.on_ai_cpu) == (0, 0, 0)
    distinct, lengths = np.unique(keys[keys < bound], return_counts=True)
    assert runs.order.tolist() == keys.argsort(kind="stable").tolist()
    assert runs.ids.tolist() == distinct.searchsorted(np.sort(keys)).tolist()
    assert runs.starts.tolist() == np.pad(lengths, (1, count - len(lengths))).cumsum().tolist()
    assert runs.count.item() == len(distinct)
    rows = table.tolist()
    assert found.tolist() == [rows.index(k) if k in rows and k < bound else len(rows) for k in keys]


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_keys_out_of_range_are_skipped(dtype):
    limits = torch.iinfo(dtype)
    keys = torch.tensor([limits.min, -1, 0, 6, 7, limits.max], dtype=dtype).npu()
    assert key_runs.bounded(keys, 7).tolist() == [7, 7, 0, 6, 7, 7]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sums_of_long_empty_and_skipped_runs(dtype):
    rng = np.random.default_rng(0)
    keys = rng.permutation(np.repeat(np.arange(7), [0, 256, 0, 3, 700, 0, 300]))
    table, weights = rng.integers(-9, 9, (len(keys), 3)), rng.integers(1, 4, len(keys))
    on_device = torch.from_numpy(keys).int().npu()
    _, order = key_runs.sort_keys(on_device, 6)
    values, factors = (torch.from_numpy(each).to(dtype).npu() for each in (table, weights))
    sums = key_runs.sum_runs(values, order, key_runs.group_starts(on_device, 6), factors[order])
    products = table * weights[:, None]
    assert sums.tolist() == [products[keys == key].sum(0).tolist() for key in range(6)]
