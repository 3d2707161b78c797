"""Huge tensors, threads, forks, failed allocations and long runs."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.documentation import ROOT

import ascend_ops
from ascend_ops.testing import CPU_KERNELS, TABLE, use_cpu_kernel, verify_sample
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import normal

PAST_INT32 = 2**31 + 2**16


def run_script(source):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_var_mean_past_2_31_elements():
    # Untouched pages of a NumPy zeros array take no memory.
    x = torch.from_numpy(np.zeros(PAST_INT32, np.float32))
    x[-1] = PAST_INT32
    assert [moment.item() for moment in ascend_ops.var_mean(x)] == pytest.approx([PAST_INT32, 1])
    for dim, count in [(0, PAST_INT32 // 2**16), (1, 2**16)]:
        mean = ascend_ops.var_mean(x.view(-1, 2**16), dim)[1]
        assert (mean[-1].item(), mean[:-1].any().item()) == (PAST_INT32 / count, False)


@pytest.mark.slow
def test_complex_past_2_31_elements():
    real, imag = torch.arange(2.0**15 + 1).half()[:, None], -torch.arange(2.0**16).half() / 2
    pairs = torch.view_as_real(ascend_ops.complex(real, imag))
    assert pairs.shape[:2].numel() == PAST_INT32
    for row in (0, 2**14, 2**15 - 1, 2**15):
        assert torch.equal(pairs[row], torch.stack([real[row].expand_as(imag), imag], 1))


@pytest.mark.slow
@pytest.mark.parametrize("pool", [ascend_ops.roi_pool, ascend_ops.roi_align])
def test_pooling_a_map_past_2_31_elements(pool):
    x = torch.empty(33, 64, 1024, 1024, dtype=torch.bfloat16)
    levels = torch.arange(64.0).bfloat16()
    x[-1, :, -8:, -8:] = levels[:, None, None]
    out = pool(x.requires_grad_(), torch.tensor([[32, 1018, 1018, 1022, 1022]]), 1)
    assert torch.equal(out.flatten(), levels)
    (grad,) = torch.autograd.grad(out, x, out.detach())
    torch.testing.assert_close(grad[-1, :, -8:, -8:].sum((1, 2)), levels)
    assert not grad[0].any()


@pytest.mark.slow
@pytest.mark.parametrize("pool", [ascend_ops.roi_pool, ascend_ops.roi_align])
def test_pooling_into_an_output_past_2_31_elements(pool):
    x = torch.arange(128.0).bfloat16().view(2, 64, 1, 1)
    boxes = torch.zeros(513, 5)
    boxes[-1, 0] = 1
    out = pool(x, boxes, 256)
    assert out.numel() > 2**31
    assert torch.equal(out[-2:], x.expand(2, 64, 256, 256))


@pytest.mark.parametrize("kernel", CPU_KERNELS[1:])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [48, 53])
@pytest.mark.parametrize("name", ["roi_pool", "roi_align"])
def test_pooling_into_a_result_that_is_written_past_the_caches(name, channels, dtype, kernel):
    (row,) = (row for row in TABLE if row.name == name)
    x = normal(1, channels, 9, 150, dtype=dtype)
    boxes = torch.tensor([[0, 1.0, 0, 140, 8], [0, 60, 2, 70, 7], [0, -9, -9, -5, -5]])
    expected = torch.from_numpy(row.oracle(x.numpy(), boxes.numpy(), 7)[0][0]).to(dtype)
    for trains in False, True:
        with use_cpu_kernel(kernel):
            out = row.function(x.detach().requires_grad_(trains), boxes.repeat(1200, 1), 7)
        assert out.nbytes > 2**24
        torch.testing.assert_close(out[:3], expected)
        assert torch.equal(out.view(1200, -1), out[:3].view(1, -1).expand(1200, -1))


def test_calls_from_several_python_threads():
    calls = [(row, sample) for row in TABLE for sample in list(row.samples())[:6]]
    x, boxes = normal(1, 64, 40, 40), random_boxes(200, 1, 40)
    expected = ascend_ops.roi_align(x, boxes, 7)

    def work(call):
        verify_sample(*call)
        return torch.equal(ascend_ops.roi_align(x, boxes, 7), expected)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, calls * 2))


def test_dataloader_workers_after_a_fork():
    run_script("""
        import torch, ascend_ops

        def work(seed):
            torch.manual_seed(seed[0])
            x, boxes = torch.randn(1, 64, 40, 40), torch.rand(3000, 4).cumsum(1) * 12
            boxes = boxes[ascend_ops.nms(boxes, boxes[:, 0], 0.7)]
            pooled = ascend_ops.roi_pool(x, [boxes], 5) + ascend_ops.roi_align(x, [boxes], 5)
            return ascend_ops.complex(*ascend_ops.var_mean(pooled, 0))

        expected = [work([seed]) for seed in range(4)]  # starts the parent's threads
        loader = torch.utils.data.DataLoader(
            range(4), collate_fn=work, num_workers=2, multiprocessing_context="fork", timeout=120
        )
        torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
    """)


def test_a_failed_allocation_raises_and_leaves_the_process_usable():
    run_script("""
        import resource
        import pytest, torch, ascend_ops

        ramp, box = torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0, 0, 0, 3, 3.0]])
        wide = torch.zeros(1, 1, 1, 1).expand(1, 64, 4000, 4000)
        everything = torch.tensor([[0, 0, 0, 3999, 3999.0]]).repeat(2, 1)
        ascend_ops.var_mean(torch.ones(2**20))  # starts the threads
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28, resource.RLIM_INFINITY))

        with pytest.raises(RuntimeError, match="allocate"):  # the output
            ascend_ops.roi_pool(ramp, box.expand(100, 5), 4096)
        with pytest.raises(MemoryError, match="bad_alloc"):  # scratch memory, in a worker thread
            ascend_ops.roi_pool(wide, everything, 1)
        with pytest.raises(MemoryError, match="bad_alloc"):  # and in the calling thread
            ascend_ops.nms(box[:, 1:].expand(2**24, 4), box[:, 0].expand(2**24), 0.5)
        assert ascend_ops.roi_pool(ramp, box, 1).item() == 15
        assert ascend_ops.var_mean(torch.ones(2**20))[1].item() == 1
    """)


@pytest.mark.slow
def test_memory_does_not_grow_over_100_000_calls():
    run_script("""
        import resource
        import torch, ascend_ops

        x, box = torch.randn(1, 8, 4, 4, requires_grad=True), torch.tensor([[0, 0, 0, 3, 3.0]])

        def ten_calls():
            pooled = ascend_ops.roi_pool(x, box, 2) + ascend_ops.roi_align(x, box, 2)
            rows = ascend_ops.unsqueeze(ascend_ops.reshape(pooled, (8, -1)), 0)
            torch.autograd.grad(ascend_ops.complex(*ascend_ops.var_mean(rows, 2)).real.sum(), x)
            ascend_ops.nms(box[:, 1:], box[:, 0], 0.5)
            try:
                ascend_ops.roi_pool(x, box + 1, 2)
            except IndexError:
                pass

        def resident_after(rounds):
            for _ in range(rounds):
                ten_calls()
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        warm = resident_after(500)
        growth = resident_after(10_000) - warm
        assert growth < 300_000, growth  # under the smallest allocation, 32 bytes, per round
    """)


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = normal(4, 4)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"^var_mean: input must lie within its storage"):
        ascend_ops.var_mean(x)


def test_tensors_on_different_devices_are_refused():
    x = normal(1, 1, 4, 4)
    with pytest.raises(
        ValueError, match=r"complex: imag must be on the device of real, cpu, got meta"
    ):
        ascend_ops.complex(x, x.to("meta"))
    with pytest.raises(ValueError, match=r"roi_pool: boxes must be on the CPU or .* got meta"):
        ascend_ops.roi_pool(x, torch.empty(1, 5, device="meta"), 1)


def test_a_sparse_tensor_is_refused():
    with pytest.raises(TypeError, match=r"var_mean: input must be a dense tensor"):
        ascend_ops.var_mean(torch.eye(3).to_sparse())


def test_every_binding_keeps_the_types_of_its_errors():
    """Only torch 2.16 and later would show one that does not."""
    texts = {file.name: file.read_text() for file in ROOT.glob("csrc/cpu/bindings/*.cpp")}
    assert texts and [name for name, text in texts.items() if "TORCH_BOX" in text] == []
