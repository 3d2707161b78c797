"""The table of chips, and what is left to backends other than torch_npu."""

import pytest
import torch

from ascend_ops.library.chips import chip_named

# The names are those of torch_npu's NpuVariables.cpp.
SOC_NAMES = {
    "910": ["Ascend910A", "Ascend910B", "Ascend910ProA", "Ascend910ProB", "Ascend910PremiumA"],
    "A2": ["Ascend910B1", "Ascend910B2C", "Ascend910B3", "Ascend910B4-1"],
    "A3": ["Ascend910_9391", "Ascend910_9362"],
    "310P": ["Ascend310P1", "Ascend310P7"],
    "310B": ["Ascend310B1", "Ascend310B4"],
    "950": ["Ascend950PR_9599", "Ascend950DT_9581"],
}


@pytest.mark.parametrize("chip", SOC_NAMES)
def test_soc_names(chip):
    assert {chip_named(soc).name for soc in SOC_NAMES[chip]} == {chip}


def test_an_unknown_chip_goes_by_its_own_name():
    assert chip_named("Ascend960X").name == "960X"


def test_another_backend_on_torch_npus_dispatch_key_gets_the_reference():
    key = torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1)
    values = torch.tensor([1.0, 2.0, 6.0], dtype=torch.float64)

    moments = torch.ops.ascend_ops.var_mean.default.redispatch(key, values, [0], 1.0, False)

    assert [moment.item() for moment in moments] == [7, 3]
