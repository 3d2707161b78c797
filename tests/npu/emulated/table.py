"""The whole operator table on every route, on the first device and a side stream of the second."""

import pytest
import torch

import ascend_emulator
import ascend_ops
from ascend_ops.testing import TABLE, checks
from ascend_ops.testing.table import name_of


def in_mode(mode, device="npu:0"):
    return pytest.mark.parametrize("check", checks(*TABLE, devices=[device], modes=[mode]), ids=str)


@in_mode("values")
def test_sample(check):
    check()


@in_mode("bad_calls")
def test_bad_call(check):
    check()


@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_a_dtype_is_refused_only_where_the_row_says_so(row):
    for dtype in {sample.tensors[0].dtype for sample in row.samples()}:
        is_refused = f"npu {name_of(dtype)}" in row.refuses
        assert ascend_ops.npu.supports(row.name, dtype) != is_refused, dtype


@in_mode("values", "npu:1")
def test_work_goes_to_the_tensors_device_and_its_current_stream(check):
    side = torch.npu.Stream("npu:1")
    with torch.npu.stream(side), torch.npu.device("npu:0"), ascend_emulator.record() as calls:
        check()
        assert torch.npu.current_device() == 0

    launches = [call for call in calls if call["call"].startswith("aclnn")]
    assert {(call["device"], call["stream"]) for call in launches} == {(1, side.npu_stream)}
