"""Tensors in an A2's private formats give the answers of plain ones."""

from functools import partial

import pytest
import torch
import torch_npu

import ascend_ops
from ascend_ops.library.aclnn import Aclnn
from ascend_ops.testing import TABLE, checks, normal, verify_outputs
from ascend_ops.testing.verify import differentiate, seeds_for, trainable

NC1HWC0, FRACTAL_NZ = 3, 29
RANKS = {NC1HWC0: [4], FRACTAL_NZ: range(2, 7)}
assert_close = partial(torch.testing.assert_close, check_device=False)


@pytest.fixture(autouse=True)
def allow_private_formats():
    torch_npu.npu.config.allow_internal_format = True
    yield
    torch_npu.npu.config.allow_internal_format = False


def private(tensor, format):
    cast = torch_npu.npu_format_cast(tensor.npu(), format)
    assert torch_npu.get_npu_format(cast) == format
    return cast


def stored(tensor, format, as_view=False):
    """On the NPU, and in this format if it can be."""
    if not tensor.is_floating_point() or tensor.dim() not in RANKS[format]:
        return tensor.npu()
    if as_view:
        return private(torch.cat([tensor[:1], tensor]).mT.contiguous(), format).mT[1:]
    return private(tensor.contiguous(), format)


@pytest.mark.filterwarnings("ignore:current tensor is running as_strided")
@pytest.mark.parametrize("as_view", [False, True])
@pytest.mark.parametrize("format", RANKS)
@pytest.mark.parametrize("check", checks(*TABLE, devices=["npu"], modes=["values"]), ids=str)
def test_inputs_and_gradients(check, format, as_view):
    row = check.row
    for example in row.examples():
        call = example.map(lambda tensor: stored(tensor, format, as_view))
        formats = list(map(torch_npu.get_npu_format, call.tensors))
        with check.using_kernel():
            verify_outputs(row, example, row.run(call))
            assert list(map(torch_npu.get_npu_format, call.tensors)) == formats

            call, leaves = trainable(row, call)
            if leaves:
                ends = [output for output in row.run(call) if output.requires_grad]
                seeds = [stored(seed, format, as_view) for seed in seeds_for(ends)]
                grads = torch.autograd.grad(ends, leaves, seeds)
                assert_close(grads, differentiate(row, example)[1])


def test_the_launcher_itself_refuses_one():
    x = private(normal(2, 3, 6, 7), NC1HWC0)
    out = ascend_ops.complex(x, x)

    with pytest.raises(ValueError, match="aclnnComplex: tensors must not have a private format"):
        Aclnn("aclnnComplex", "Tensor real, Tensor imag, Tensor out")(x, x, out)
