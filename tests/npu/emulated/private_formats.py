"""Tensors in an A2's private formats give the answers of plain ones."""

from functools import partial

import pytest
import torch
import torch_npu

import ascend_ops
from ascend_ops.library.aclnn import Aclnn
from ascend_ops.testing.table import normal

NC1HWC0, FRACTAL_NZ = 3, 29
BOXES = torch.tensor([[0, 1, 1, 5, 4], [1, 0, 2, 3, 5.0]])
FUNCTIONS = {
    "unsqueeze": lambda x: ascend_ops.unsqueeze(x, (0, 2)),
    "reshape": lambda x: ascend_ops.reshape(x, (3, -1)),
    "reshape with a copy": lambda x: ascend_ops.reshape(x.mT, (3, -1)),
    "complex": lambda x: ascend_ops.complex(x, x),
    "var_mean": lambda x: ascend_ops.var_mean(x, 1),
    "var_mean of a view": lambda x: ascend_ops.var_mean(x[1:, :, 2:].mT, 2),
    "roi_pool": lambda x: ascend_ops.roi_pool(x, BOXES, 2),
    "roi_align": lambda x: ascend_ops.roi_align(x, BOXES, 2),
}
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


@pytest.mark.filterwarnings("ignore:current tensor is running as_strided")
@pytest.mark.parametrize("format", [NC1HWC0, FRACTAL_NZ])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_input(name, format):
    x = normal(2, 3, 6, 7)
    stored = private(x, format)

    assert_close(FUNCTIONS[name](stored), FUNCTIONS[name](x))
    assert torch_npu.get_npu_format(stored) == format


@pytest.mark.parametrize("function", [ascend_ops.roi_pool, ascend_ops.roi_align])
def test_boxes_and_gradient(function):
    def gradient(x, boxes, grad):
        return torch.autograd.grad(function(x.requires_grad_(), boxes, 2), x, grad)

    x, grad = normal(2, 3, 6, 7), normal(2, 3, 2, 2)
    actual = gradient(x.npu(), private(BOXES, FRACTAL_NZ), private(grad, NC1HWC0))

    assert_close(actual, gradient(x, BOXES, grad))


def test_the_launcher_itself_refuses_one():
    x = private(normal(2, 3, 6, 7), NC1HWC0)
    out = ascend_ops.complex(x, x)

    with pytest.raises(ValueError, match="aclnnComplex: tensors must not have a private format"):
        Aclnn("aclnnComplex", "Tensor real, Tensor imag, Tensor out")(x, x, out)
