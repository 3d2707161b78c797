"""A failure anywhere in a launch is a Python error that leaks nothing."""

import os
import time

import pytest
import torch

import ascend_emulator
import ascend_ops
from ascend_ops.library.aclnn import Aclnn

pytestmark = pytest.mark.machines("a2", "950", slow=["a2-queue0", "a2-queue2", "950-queue1"])

SOC = torch.npu.get_device_name()
QUEUED = os.environ.get("TASK_QUEUE_ENABLE") != "0"
COMPLEX = Aclnn("aclnnComplex", "Tensor real, Tensor imag, Tensor out")
VAR_MEAN = Aclnn(
    "aclnnVarMean", "Tensor x, int[] dims, int64 c, bool keep, Tensor var, Tensor mean"
)


@pytest.fixture
def x():
    return torch.tensor([1.0, 2.0, 6.0]).npu()


def fails(call, pattern, function, *arguments):
    ascend_emulator.fail_next(call)
    with pytest.raises(RuntimeError, match=f"(?s){pattern}"):
        function(*arguments)
        torch.npu.synchronize()


def test_phase_one(x):
    pattern = f"aclnnVarMeanGetWorkspaceSize on {SOC} failed with status 561000: .*injected failure"
    fails("aclnnVarMeanGetWorkspaceSize", pattern, ascend_ops.var_mean, x)

    assert ascend_ops.var_mean(x)[0].item() == 7


@pytest.mark.parametrize("call", ["aclCreateTensor", "aclCreateIntArray"])
def test_making_a_descriptor(x, call):
    moments = ascend_ops.var_mean(x)

    pattern = f"aclnnVarMean on {SOC}: {call} failed: .*injected failure"
    fails(call, pattern, VAR_MEAN, x, [0], 1, False, *moments)


def test_allocating_the_workspace(x):
    out = ascend_ops.complex(x, x)
    # The allocator has no blocks for a new stream, and asks once more after a failure.
    with torch.npu.stream(torch.npu.Stream()):
        torch.npu.empty_cache()
        ascend_emulator.fail_next("aclrtMalloc")
        fails("aclrtMalloc", "out of memory", COMPLEX, x, x, out)

    assert ascend_ops.complex(x, x).tolist() == [1 + 1j, 2 + 2j, 6 + 6j]


def test_allocating_the_output(x):
    column = x[:1].expand(2**17)

    with pytest.raises(torch.OutOfMemoryError):
        ascend_ops.complex(column[:, None], column)


def test_tensors_on_the_host_or_another_device(x):
    out = ascend_ops.complex(x, x)
    for stray in x.cpu(), x.to("npu:1"):
        with pytest.raises(ValueError, match="aclnnComplex: tensors must be on one NPU"):
            COMPLEX(x, stray, out)


@pytest.mark.last  # torch_npu's task queue takes no more work after a failure
def test_phase_two(x):
    def launch_and_wait():
        ascend_ops.complex(x, x)
        # The queue's thread empties it before recording the error, so one wait can fall between.
        # There `synchronize` would raise the emulator's error, and leave the queue's for later.
        deadline = time.monotonic() + 10
        while QUEUED and time.monotonic() < deadline:
            _ = torch.npu.current_stream().npu_stream  # waits for the queue alone

    pattern = f"aclnnComplex on {SOC}.*injected failure"
    fails("aclnnComplex", pattern, launch_and_wait)

    if not QUEUED:
        assert ascend_ops.complex(x, x).tolist() == [1 + 1j, 2 + 2j, 6 + 6j]
