"""Compares an operator of MMCV with its formula."""

import numpy as np
import torch

import ascend_emulator


def with_gradients(function, trained, fixed):
    trained = [tensor.requires_grad_() for tensor in trained]
    result = function(*trained, *fixed)
    return result.detach(), *torch.autograd.grad((result + 1).sin().sum(), trained)


def assert_near(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(
        actual, expected, rtol=tolerance, atol=tolerance, check_dtype=False, check_device=False
    )


def assert_as_formula(ours, formula, trained, fixed, device):
    """Values and gradients, against float64 on the CPU. No argument may change."""
    given = [[tensor.to(device, copy=True) for tensor in part] for part in (trained, fixed)]
    with ascend_emulator.costs() as cost:
        actual = with_gradients(ours, *given)
    wide = [[t.double() if t.is_floating_point() else t for t in part] for part in (trained, fixed)]
    assert_near([tensor.cpu() for tensor in actual], with_gradients(formula, *wide))
    assert actual[0].dtype is torch.float32 and actual[0].device.type == device
    assert_near([[tensor.detach().cpu() for tensor in part] for part in given], wide, tolerance=0)
    return cost


def assert_takes_numpy_numbers(call):
    """`call(i, f)` passes its integers through `i`, and its floats through `f`."""
    assert_near(call(np.int64, np.float32), call(lambda value: value, float), tolerance=0)


def assert_second_derivatives_as_on_cpu(function, trained, fixed):
    """By the first argument, under nested transforms, which torch_npu's `gather` gets wrong."""

    def curvature(first, *others):
        slopes = torch.func.grad(lambda x: (function(x, *others) + 1).sin().sum())
        return torch.func.grad(lambda x: slopes(x).square().sum())(first)

    given = [*trained, *fixed]
    expected = curvature(*given)
    actual, scale = curvature(*(tensor.npu() for tensor in given)).cpu(), expected.abs().max()
    assert_near(actual / scale, expected / scale)
