"""What the table's tolerances and sizes cannot show of sigmoid_focal_loss."""

import math
from decimal import Decimal, localcontext

import pytest
import torch

from ascend_ops import sigmoid_focal_loss
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel
from ascend_ops.testing.table import normal


@pytest.fixture(params=CPU_KERNELS)
def kernel(request):
    with use_cpu_kernel(request.param):
        yield


def loss_and_gradient(x, *args, **kwargs):
    x = x.detach().requires_grad_()
    loss = sigmoid_focal_loss(x, *args, **kwargs)
    return loss.detach(), *torch.autograd.grad(loss.sum(), x)


def test_a_confident_negative_has_its_true_loss(kernel):
    loss, slope = loss_and_gradient(torch.tensor([[17.0]]), torch.tensor([1]))
    assert (loss.item(), slope.item()) == pytest.approx((12.75, 0.75), rel=2e-6)


def test_saturated_logits_have_finite_gradients_at_a_gamma_under_1(kernel):
    x = torch.tensor([200, -200, 3e38, -3e38, math.inf, -math.inf]).expand(2, -1)
    _, slope = loss_and_gradient(x, torch.tensor([[0.0], [1.0]]).expand_as(x), gamma=0.5)
    torch.testing.assert_close(slope, torch.tensor([[0.75, 0] * 3, [0, -0.25] * 3]))


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 5e-6), (torch.float64, 1e-14)])
@pytest.mark.parametrize("gamma", [0, 1.5, 2])
def test_small_losses_and_gradients_keep_their_digits(kernel, dtype, error, gamma):
    x, exact = torch.linspace(-20, 20, 101, dtype=dtype), []
    with localcontext(prec=50):
        for logit in map(Decimal, x.tolist()):
            p, power = 1 / (1 + (-logit).exp()), Decimal(gamma)
            entropy = -(1 - p).ln()
            exact.append([p**power * entropy, p**power * (p + power * entropy * (1 - p))])
    found = torch.stack(loss_and_gradient(x, torch.zeros_like(x), -1, gamma), 1)
    expected = torch.tensor([list(map(float, pair)) for pair in exact], dtype=dtype)
    torch.testing.assert_close(found, expected, rtol=error, atol=0)


def test_a_long_sum_of_equal_losses_does_not_drift(kernel):
    x = torch.zeros(30_000, 80)
    mean = sigmoid_focal_loss(x, torch.full((30_000,), 80), reduction="mean")
    assert mean.item() == pytest.approx(0.75 * 0.25 * math.log(2), rel=2e-6)


@pytest.mark.parametrize("label", [-1, 4, 2**32, -(2**63)])
def test_a_bad_label_is_named(kernel, label):
    x, labels = normal(3, 3), torch.tensor([3, label, 0])
    message = rf"sigmoid_focal_loss: targets must be labels from 0 to 3, .*got {label}$"
    with pytest.raises(IndexError, match=message):
        sigmoid_focal_loss(x, labels)
    with pytest.raises(IndexError, match=message):
        torch.ops.ascend_ops.sigmoid_focal_loss_backward(x, x, labels, 0.25, 2.0, False)


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_the_thread_count_changes_nothing(reduction):
    x, targets, runs = normal(1001, 79), normal(1001, 79, seed=1).sigmoid(), []
    threads = torch.get_num_threads()
    try:
        for count in (1, 2, 7):
            torch.set_num_threads(count)
            leaves = [tensor.double().requires_grad_() for tensor in (x, targets)]
            loss = sigmoid_focal_loss(*leaves, gamma=1.5, reduction=reduction)
            runs.append((loss, *torch.autograd.grad(loss.sum(), leaves)))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(runs[1:], runs[:-1], rtol=0, atol=0)


def test_a_sum_saves_only_its_arguments():
    x, labels, saved = normal(9, 5).requires_grad_(), torch.zeros(9, dtype=torch.int64), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()), id):
        sigmoid_focal_loss(x, labels, reduction="sum")
    assert saved == [x.data_ptr(), labels.data_ptr()]


def test_autocast_gives_a_sum_that_float16_cannot_hold():
    x = torch.full((100, 80), 100.0, dtype=torch.float16)
    with torch.autocast("cpu", torch.float16):
        assert sigmoid_focal_loss(x, torch.zeros_like(x), reduction="sum").item() == 600_000


def test_float64_targets_make_float32_logits_compute_in_float64(kernel):
    loss, slope = loss_and_gradient(torch.zeros(3), torch.zeros(3, dtype=torch.float64), -1, 0)
    assert loss.tolist() == pytest.approx([math.log(2)] * 3, rel=1e-15)
    assert slope.dtype is torch.float32 and slope.tolist() == [0.5] * 3


def test_vmap_of_large_samples_gives_each_its_own_mean_and_gradient():
    x, labels = normal(2, 100, 50), torch.arange(100) % 51

    def mean(sample):
        return sigmoid_focal_loss(sample, labels, reduction="mean")

    slopes, means = torch.vmap(torch.func.grad_and_value(mean))(x)
    expected = [loss_and_gradient(sample, labels, reduction="mean") for sample in x]
    torch.testing.assert_close(list(zip(means, slopes, strict=True)), expected, rtol=1e-6, atol=0)
