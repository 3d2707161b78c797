"""The legacy route, which copies tensors in the A2's private formats."""

import pytest
import torch
import torch_npu

import ascend_emulator

pytestmark = pytest.mark.machines("a2", "a2-queue0")

NC1HWC0, FRACTAL_NZ = 3, 29


@pytest.fixture(autouse=True, scope="module")
def private_formats():
    torch.npu.config.allow_internal_format = True
    yield
    torch.npu.config.allow_internal_format = False


@pytest.mark.parametrize("format", [NC1HWC0, FRACTAL_NZ])
@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (0, 3, 5, 7), (2, 3, 0, 7)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int8, torch.float16, torch.float32])
def test_there_and_back(format, shape, dtype):
    x = torch.randint(100, shape).to(dtype)

    private = torch_npu.npu_format_cast(x.npu(), format)

    assert torch.equal(private.cpu(), x)
    assert torch.equal(private.transpose(1, 3).contiguous().cpu(), x.transpose(1, 3))


@pytest.mark.parametrize("format", [NC1HWC0, FRACTAL_NZ])
def test_a_flip(format):
    x = torch.arange(210.0).view(2, 3, 5, 7)

    with ascend_emulator.record() as calls:
        flipped = torch_npu.npu_format_cast(x.npu(), format).flip(1, 3).cpu()

    assert "aclopReverseV2" in [call["call"] for call in calls]
    assert flipped.tolist() == x.numpy()[:, ::-1, :, ::-1].tolist()
