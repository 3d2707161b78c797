"""These tests have a process of their own, since importing MMEngine configures torch_npu."""

import sys

import pytest
from openmmlab.packages import SEARCH_PATH

import ascend_ops

sys.path.extend(SEARCH_PATH)
ascend_ops.patch_mmcv()


@pytest.fixture(params=["cpu", "npu"])
def device(request):
    return request.param
