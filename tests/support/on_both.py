"""Compares a function on the emulated NPU with its formula on the CPU."""

import torch

ON_950 = "950" in torch.npu.get_device_name()
TOLERANCES = {torch.float32: 2e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}


def normal(*shape):
    seed = hash(shape) % 2**31
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_same_with_gradients(on_npu, formula, inputs, dtype=torch.float32):
    """Compares results and gradients. The formula runs in float64, on inputs rounded to `dtype`."""

    def run(function, *place):
        leaves = [tensor.to(dtype).to(*place).detach().requires_grad_() for tensor in inputs]
        result = function(*leaves)
        weights = normal(*result.shape).flip(-1).to(dtype).to(*place)
        return result.detach(), *torch.autograd.grad(result, leaves, weights)

    actual, expected = run(on_npu, "npu"), run(formula, torch.float64)
    assert {tensor.dtype for tensor in actual} == {dtype}
    tolerance = TOLERANCES[dtype]
    torch.testing.assert_close(
        [tensor.cpu().double() for tensor in actual], expected, rtol=tolerance, atol=tolerance
    )
