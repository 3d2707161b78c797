"""These tests have a process of their own, since importing MMEngine configures torch_npu."""

import sys

import pytest
from openmmlab.packages import SEARCH_PATH

import ascend_ops

sys.path.extend(SEARCH_PATH)
ascend_ops.patch_mmcv()


@pytest.fixture(params=["cpu", "npu"])
def device(request, monkeypatch):
    if request.param == "cpu":  # as on a machine that has no NPU, and so no pinned memory
        monkeypatch.delattr("ascend_ops.npu.transfers._empty_pinned")
    return request.param
