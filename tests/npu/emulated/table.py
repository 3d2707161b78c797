"""The whole operator table, on the first device and on a side stream of the second."""

import contextlib

import pytest
import torch

import ascend_emulator
import ascend_ops
from ascend_ops.testing import TABLE, verify_bad_call, verify_sample

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")

SAMPLES = [(row, sample) for row in TABLE for sample in row.samples()]
BAD_CALLS = [(row, bad) for row in TABLE for bad in row.bad_calls()]


def verify(row, sample, device):
    is_refused = row.name == "var_mean" and sample.args[0].dtype is torch.float64
    assert ascend_ops.npu.supports(row.name, sample.args[0].dtype) != is_refused
    refusal = pytest.raises(TypeError, match=r"var_mean: input cannot be torch\.float64 on an Asc")
    with ascend_emulator.record() as calls, refusal if is_refused else contextlib.nullcontext():
        verify_sample(row, sample, device)
    return [call for call in calls if call["call"].startswith("aclnn")]


@pytest.mark.parametrize(("row", "sample"), SAMPLES, ids=repr)
def test_sample(row, sample):
    verify(row, sample, "npu:0")


@pytest.mark.parametrize(("row", "bad"), BAD_CALLS, ids=repr)
def test_bad_call(row, bad):
    verify_bad_call(row, bad, "npu:0")


@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_work_goes_to_the_tensors_device_and_its_current_stream(row):
    side = torch.npu.Stream("npu:1")
    launches = []
    with torch.npu.stream(side), torch.npu.device("npu:0"):
        for sample in row.samples():
            launches += verify(row, sample, "npu:1")
            assert torch.npu.current_device() == 0

    assert {(call["device"], call["stream"]) for call in launches} == {(1, side.npu_stream)}
