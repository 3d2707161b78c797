"""Stock torch_npu operators on the emulator give what torch gives on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import nn


def with_gradient(function):
    def differentiate(x, y):
        x = x.clone().requires_grad_()
        result = function(x, y)
        return result, *torch.autograd.grad(result, x, result.detach() + 1)

    return differentiate


def in_place(method, *arguments):
    return lambda x, y: [getattr(x.clone(), method)(other) for other in arguments or (y, 3)]


def each(*methods, operands=lambda y: (y, 0.25)):
    return lambda x, y: [getattr(x, name)(other) for name in methods for other in operands(y)]


def index(like, *values):
    return torch.tensor(values, device=like.device)


def foreach(x, y):
    tensors = [x.clone(), y.clone()]
    torch._foreach_add_(tensors, [y, x], alpha=-0.5)
    torch._foreach_mul_(tensors, 0.9)
    return tensors


# Each takes two float32 tensors [4, 6], the second of them transposed.
CASES = {
    "unary": lambda x, y: [x.abs(), x.ceil(), x.floor(), x.exp(), -x, x.relu(), x.sigmoid()],
    "not a number": lambda x, y: [x.log(), x.sqrt(), x.reciprocal(), x.log().isfinite()],
    "arithmetic": each("add", "sub", "mul", "div"),
    "comparison": each("eq", "ne", "lt", "le", "gt", "ge"),
    "extremes": each("maximum", "minimum", operands=lambda y: (y, y[0])),
    "scalars": lambda x, y: [2 - x, x**2, x.clamp(-0.5, 0.5), x.clamp_min(0), x.add(y, alpha=3)],
    "add_": in_place("add_"),
    "sub_": in_place("sub_"),
    "mul_": in_place("mul_"),
    "div_": in_place("div_"),
    "fill_": lambda x, y: [x.clone().fill_(2), x.clone().fill_(y[1, 1]), x.clone().relu_()],
    "logic": lambda x, y: [(x > 0).logical_and(y > 0), (x > 0).logical_or(y > 0), x.logical_not()],
    "bits": lambda x, y: [x.int() & y.int(), x.int() | y.int(), ~x.int(), x.int() & 5],
    "select": lambda x, y: [torch.where(x > 0, x, y), x.masked_fill(y > 0, 7)],
    "equality": lambda x, y: [x.isclose(y, atol=1), x.equal(y), x.equal(x.clone())],
    "create": lambda x, y: [torch.zeros_like(x), torch.ones_like(x), x.half(), y.contiguous()],
    "cast": lambda x, y: torch_npu.npu_dtype_cast(x, torch.int32) if x.is_npu else x.int(),
    "arange": lambda x, y: torch.arange(2, 11, 3, device=x.device),
    "join": lambda x, y: [torch.cat([x, y], 1), torch.stack([x, y])],
    "extend": lambda x, y: [F.pad(x, (1, 2), value=3), y.repeat(2, 1, 2)],
    "order": lambda x, y: [*x.max(1), *y.sort(descending=True, stable=True)],
    "complex": lambda x, y: torch.complex(x, y[0]),
    "foreach": foreach,
    "sums": lambda x, y: [x.sum(), x.sum(1), y.mean(0, keepdim=True), *torch.var_mean(x, 1)],
    "maxima": lambda x, y: [x.amax(0), x.amin(1), x.max(), x.min(), x.argmax(1)],
    "truth": lambda x, y: [(x > 0).all(), (x > 0).any(), (x > -1).all(1), (x > 1).any(0)],
    "index_select": with_gradient(lambda x, y: x.index_select(1, index(x, 5, 0, 5))),
    "gather": with_gradient(lambda x, y: x.gather(1, (y > 0).long())),
    "advanced index": with_gradient(lambda x, y: x[:, index(x, 3, 3, 1)]),
    "mask": lambda x, y: [x[y > 0], x[y[:, 0] > 99], x.masked_select(y > 0), (x > 0).nonzero()],
    "matmul": with_gradient(lambda x, y: (x @ y.T).mm(y)),
    "softmax": with_gradient(lambda x, y: x.softmax(1) * y),
    "cross entropy": with_gradient(lambda x, y: F.cross_entropy(x, y.argmax(1))),
    "losses": with_gradient(lambda x, y: F.mse_loss(x, y) + F.smooth_l1_loss(x, y, beta=0.5)),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_the_cpu(name):
    torch.manual_seed(0)
    x, y = 2 * torch.randn(4, 6), 2 * torch.randn(6, 4).T

    actual = CASES[name](x.npu(), y.npu())

    torch.testing.assert_close(actual, CASES[name](x, y), check_device=False, equal_nan=True)


def test_random_numbers_follow_the_seed_and_the_distribution():
    def draw():
        return torch.randn(10_000, device="npu").cpu(), torch.rand(10_000, device="npu").cpu()

    torch.manual_seed(1)
    (normal, uniform), later = draw(), draw()
    torch.manual_seed(1)

    assert draw()[0].equal(normal) and not later[0].equal(normal)
    assert [normal.mean(), normal.std(), uniform.mean()] == pytest.approx([0, 1, 0.5], abs=0.05)


def test_a_convolutional_network_trains_as_on_the_cpu():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, stride=2),
        nn.ReLU(inplace=True),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 5),
    )
    images, labels = torch.randn(6, 3, 16, 16), torch.randint(5, (6,))

    def train(device):
        model = copy.deepcopy(network).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-3)
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimizer.step()
        return model.state_dict(), model.eval()(images.to(device))

    torch.testing.assert_close(train("npu"), train("cpu"), check_device=False)


def test_autocast_on_the_host_does_not_reach_the_device():
    x = torch.randn(8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        product = x.npu().mm(x.npu()).cpu()

    torch.testing.assert_close(product, x.mm(x))


def test_copies_between_devices_streams_and_pinned_memory():
    x = torch.arange(5.0).pin_memory()
    side = torch_npu.npu.Stream()
    with torch_npu.npu.stream(side):
        doubled = x.npu(non_blocking=True) * 2
    torch_npu.npu.current_stream().wait_stream(side)

    assert (doubled.to("npu:1") + 1).tolist() == [1, 3, 5, 7, 9]
    assert "npu:0" in repr(doubled)
