"""A pytest plugin that poisons the results of this package's operators in every test."""

import ctypes

import pytest
import torch

from ascend_ops.library.nested import tensors_in
from ascend_ops.testing.hooks import POISON, before_each_kernel, poison


def _poison_unseen(operator, kernel, out, call):
    """Poisons the results from the host, because a launch would change what the tests count."""
    if not operator.signature.operator.startswith("ascend_ops::"):  # its rule may give values
        return
    for result in tensors_in(out):
        if result.is_cpu and result.numel():
            poison(result)
        elif result.device.type == "npu" and result.numel():
            # Waits for the task queue, whose work may still use this memory. torch_npu takes the
            # queue of the current device, whichever device the stream belongs to.
            with torch.npu.device(result.device):
                _ = torch.npu.current_stream().npu_stream
            storage = result.untyped_storage()
            ctypes.memset(storage.data_ptr(), POISON, storage.nbytes())


@pytest.fixture(autouse=True)
def poisoned_results():
    with before_each_kernel(_poison_unseen):
        yield
