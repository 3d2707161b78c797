"""A large result may take an earlier one's memory, but only when nobody can tell."""

import io
import weakref

import pytest
import torch

import ascend_ops

PAIRS = 2**21  # 16 MiB


def large(value, count=PAIRS):
    part = torch.tensor(float(value)).expand(count)
    return ascend_ops.complex(part, part)


def storage_of(tensor):
    return weakref.ref(tensor.untyped_storage())


@pytest.fixture(autouse=True)
def nothing_is_kept():
    ascend_ops.empty_cache()


@pytest.mark.parametrize("inference", [False, True])
def test_a_dropped_result_lends_its_memory_to_an_ordinary_tensor(inference):
    first = storage_of(large(1))
    with torch.inference_mode(inference):
        second = large(2)
    is_reused = second.untyped_storage() is first()
    assert is_reused and bool((second == 2 + 2j).all())
    assert second._base is None and (inference or second._version == 0)
    with torch.inference_mode(inference):
        assert second.resize_(PAIRS + 1).share_memory_()[PAIRS - 1] == 2 + 2j


HOLDERS = {
    "tensor": (lambda z: z, lambda z: z),
    "view": (lambda z: z[5:], lambda view: view),
    "detached": (torch.Tensor.detach, lambda z: z),
    "numpy": (torch.Tensor.numpy, torch.from_numpy),
    "dlpack": (torch.to_dlpack, torch.from_dlpack),
    "storage": (torch.Tensor.untyped_storage, lambda s: torch.empty(0, dtype=torch.cfloat).set_(s)),
    "lazy clone": (torch._lazy_clone, lambda z: z),
    "autograd": (lambda z: z * torch.ones(1, requires_grad=True), lambda y: y.grad_fn._saved_self),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_whatever_holds_a_result_keeps_its_values(holder):
    hold, read = HOLDERS[holder]
    held = hold(large(1))
    large(2)
    assert bool((read(held) == 1 + 1j).all())


@pytest.mark.parametrize(
    "change",
    [torch.Tensor.share_memory_, torch.Tensor.numpy, lambda z: z.untyped_storage().resize_(0)],
    ids=["shared", "lent to NumPy", "freed"],
)
def test_memory_that_was_changed_is_not_reused(change):
    change(large(1))
    storage = large(2).untyped_storage()
    state = storage.resizable(), storage.is_shared(), storage.nbytes()  # a storage prints slowly
    assert state == (True, False, 8 * PAIRS)


def test_a_saved_result_holds_nothing_of_a_larger_one():
    large(1, PAIRS + 4096)
    torch.save(large(2), file := io.BytesIO())
    assert file.tell() < 8 * PAIRS + 4096


def test_at_most_256_mib_stay_and_can_be_released():
    kept = [storage_of(large(1, 4 * PAIRS - n)) for n in range(6)]
    assert [storage() is not None for storage in kept] == [False] * 2 + [True] * 4
    ascend_ops.empty_cache()
    assert not any(storage() is not None for storage in kept)
