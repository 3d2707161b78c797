"""The checks that every fused kernel must pass, which read the emulator's trace."""

import torch


def assert_lean(calls):
    """Asserts that kernels ran, and that on the A2 each processes few elements in its scalar unit.

    The 950 is not checked, because its stage counts every scalar of a box's geometry as an element.
    `buffer` is not checked either, because the compiler reuses the buffer only when it is nearly
    full.
    """
    kernels = [call for call in calls if "kernel" in call]
    assert kernels
    if "950" not in torch.npu.get_device_name():
        for call in kernels:
            assert call["scalar_elements"] <= 0.01 * call["vector_elements"], call
