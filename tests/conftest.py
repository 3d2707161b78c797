import os

import pytest
import torch
from hypothesis import settings

from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel

pytest_plugins = ["support.poison", "support.selection", "support.strictness"]

# Or Inductor would import torch anew, in each process, to try each kind of vector instruction.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(params=CPU_KERNELS)
def cpu_kernel(request):
    """Runs the test on the reference and on each vector width that this CPU has."""
    with use_cpu_kernel(request.param):
        yield request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
