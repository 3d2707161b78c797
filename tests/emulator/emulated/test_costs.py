"""What `costs()` counts."""

import gc

import pytest
import torch

from ascend_emulator import costs, record


def test_it_counts_the_blocks_waits_and_none_of_its_own():
    x = torch.ones(4).npu()
    with costs() as whole:
        with costs() as launch:
            x + x
        with record() as calls:
            x[0].item()
        x.cpu()
        torch.npu.synchronize()

    assert (launch.launches, launch.waits, whole.launches, whole.waits) == (1, 0, 1, 3)
    assert [call["cause"] for call in calls if "wait" in call] == [".item()"]
    assert whole.fallbacks == 0


def test_a_kernel_that_goes_through_the_host_by_hand_is_a_fallback():
    library = torch.library.Library("npu", "FRAGMENT")
    library.define("sorted_on_the_host(Tensor x) -> Tensor")
    library.impl("sorted_on_the_host", lambda x: x.cpu().sort().values.npu(), "PrivateUse1")
    x = torch.ones(4).npu()

    with costs() as used:
        torch.ops.npu.sorted_on_the_host(x)
        x.cpu().npu()

    assert [call["call"] for call in used.trace if "fallback" in call] == [
        "npu::sorted_on_the_host"
    ]
    assert (used.fallbacks, used.waits) == (1, 4)


@pytest.mark.machines("a2")
def test_a_lower_bound_counts_only_the_bytes_that_must_move(monkeypatch):
    monkeypatch.setenv("ASCEND_EMULATOR_ESTIMATE", "1")
    x, first = torch.ones(1000, 1000).npu(), torch.zeros(1, dtype=torch.int64).npu()

    def bound(work):
        with costs() as used:
            work()
        assert used.estimated_us == 0
        return used.lower_bound_us

    negation = bound(x.neg)
    assert negation == pytest.approx(8e6 / 1.49e6, rel=0.2)  # the A2's memory moves 1.49 TB/s
    assert bound(lambda: x + x) == negation
    assert bound(x[:1].expand(1000, 1000).neg) == pytest.approx(negation * 1001 / 2000)
    assert bound(lambda: x.index_select(0, first)) < negation / 500


def test_an_older_tensor_that_is_freed_is_no_scratch():
    older = torch.empty(2**18, device="npu")
    with costs() as used:
        torch.empty(2**10, device="npu")
        del older
    assert 2**12 <= used.scratch <= 2**12 + 512


def test_older_garbage_neither_is_nor_hides_scratch():
    cycle = [torch.empty(2**20, device="npu")]
    cycle.append(cycle)
    del cycle

    with costs() as used:
        gc.collect()
        torch.empty(2**18, device="npu")

    assert 2**20 <= used.scratch < 2**21
