"""Stock torch_npu operators on the emulator give what torch gives on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch import nn

pytestmark = pytest.mark.machines("a2-queue0", slow=["950-queue1"])


def with_gradient(function):
    def differentiate(x, y):
        x = x.clone().requires_grad_()
        result = function(x, y)
        return result, *torch.autograd.grad(result, x, result.detach() + 1)

    return differentiate


def each(*methods, dtype=torch.float32, scalar=0.25):
    """Each method on a copy of the first tensor, with the second and then with a number."""
    return lambda x, y: [
        getattr(x.to(dtype, copy=True), name)(other)
        for name in methods
        for other in (y.to(dtype).abs() + 1, scalar)
    ]


def both_forms(*methods):
    return [name + suffix for name in methods for suffix in ("", "_")]


def index(like, *values):
    return torch.tensor(values, device=like.device)


def assigned(x, where, value):
    x = x.clone()
    x[where] = value
    return x


def split_into(x, y):
    # torch_npu has one call for it only at about this size.
    parts = [x.new_empty(4, 1800) for _ in range(40)]
    torch.split_with_sizes_copy(x.repeat(1, 12_000), [1800] * 40, 1, out=parts)
    return parts


# What the OpInfo samples leave out: numbers as operands, integers, and forms that they do not have.
# Each takes two float32 tensors [4, 6], the second of them transposed.
CASES = {
    "arithmetic": each(
        *both_forms("add", "sub", "mul", "div", "floor_divide", "fmod", "remainder")
    ),
    "powers": each(*both_forms("pow"), "xlogy", "xlogy_", scalar=3),
    "rounded division": lambda x, y: [
        getattr(x.clone(), name)(0.3, rounding_mode=mode)
        for name in both_forms("div")
        for mode in ("floor", "trunc")
    ],
    "number first": lambda x, y: [
        *(2 - x, 2**x, torch.remainder(2, x), torch.xlogy(2, x.abs()), torch.tensor(2.0) + x),
    ],
    "comparison": each(*both_forms("eq", "ne", "lt", "le", "gt", "ge", "clamp_min", "clamp_max")),
    "clamp": lambda x, y: [x.clamp(-0.5, 0.5), x.clamp(max=0), x.clamp(min=y)],
    "bits": each(
        *both_forms("bitwise_and", "bitwise_or", "bitwise_xor"), dtype=torch.int32, scalar=5
    ),
    "shifts": each("__lshift__", "__rshift__", dtype=torch.int32, scalar=2),
    "integers": lambda x, y: [
        ~x.int(),
        x.int().gcd(y.int()),
        x.long().cumsum(1),
        x.int().isfinite(),
    ],
    "membership": lambda x, y: [torch.isin(x.long(), 1), torch.isin(1, x.long())],
    "search": lambda x, y: torch.searchsorted(x[0].sort().values, 0.5),
    "count": lambda x, y: [x.abs().long().flatten().bincount(), x[0].abs().long().bincount(y[0])],
    "fill_": lambda x, y: [
        x.clone().fill_(2),
        x.clone().fill_(y[1, 1]),
        x.clone().fill_diagonal_(3),
    ],
    "bools": lambda x, y: [(x > 0).cumsum(0), (x > 0).cumsum(1, dtype=x.dtype), (x > 0).sum(1)],
    "add_relu": lambda x, y: [torch._add_relu(x, y, alpha=2), torch._add_relu_(x.clone(), y)],
    "square matrices": lambda x, y: [x[:, :4].inverse(), *x[:, :4].slogdet()],
    "one hot": lambda x, y: F.one_hot(x.argmax(1), 7),
    "cast": lambda x, y: torch_npu.npu_dtype_cast(x, torch.int32) if x.is_npu else x.int(),
    "range": lambda x, y: torch.range(1, 4, 0.5, device=x.device),
    "split": split_into,
    "distinct": lambda x, y: [
        *x.long().unique(return_inverse=True, return_counts=True),
        *(x > 0).long().unique(return_inverse=True, return_counts=True, dim=1),
        *x.long().unique_consecutive(return_inverse=True, return_counts=True),
        *torch._unique(x.long(), return_inverse=True),
    ],
    "extremes": lambda x, y: [*torch._aminmax(x), *torch._aminmax(x, 1), *y.topk(2), *y.min(0)],
    "scatter": lambda x, y: [
        getattr(x.clone(), name)(1, y.argsort(1)[:, :2], source)
        for name in both_forms("scatter")
        for source in (y, 3.0)
    ],
    "repeat": with_gradient(
        lambda x, y: torch.cat(
            [
                x.repeat_interleave(2),
                x[0].repeat_interleave(index(x, 1, 0, 2, 1, 1, 3)),
                x.repeat_interleave(index(x, 1, 0, 2, 3), dim=0).flatten(),
                torch.repeat_interleave(index(x, 1, 0, 2)),
            ]
        )
    ),
    "16 bits": lambda x, y: [x.half().cumsum(1), x.bfloat16().topk(3).values, x.half().erf()],
    "false mask": lambda x, y: [assigned(x, y[:, 0] > 99, y[0]), x[y[:, 0] > 99], x[y > 99]],
    "empty index": lambda x, y: [
        assigned(x, index(x).long(), 5),
        assigned(x, (index(x).long(), index(x).long()), 5),
        assigned(x, (slice(None), index(x).long()), y[:, :1]),
        x.index_add(0, index(x).long(), y[:0]),
        x.index_fill(0, index(x).long(), 5),
        x.scatter(0, index(x).long(), y),
    ],
    "empty tensor": lambda x, y: [
        *(
            x[:0].sum(0),
            x[:0].prod(0),
            x[:, :0] @ y[:, :0].T,
            torch.cat([x[:0], y]),
            x[:0].unique(),
        ),
        *(x[:0].nonzero(), x[:0].amax(1), *x[:0].sort(), x[:0].norm(), x[:0].all(), x[:0].any()),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_matches_the_cpu(name):
    torch.manual_seed(0)
    x, y = 2 * torch.randn(4, 6), 2 * torch.randn(6, 4).T

    actual = CASES[name](x.npu(), y.npu())

    torch.testing.assert_close(actual, CASES[name](x, y), check_device=False, equal_nan=True)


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


def test_torch_func_loses_the_second_derivative_of_gather_as_on_a_card():
    """torch_npu gives gather a backward operator of its own, which has no derivative."""
    x, index = torch.arange(4.0).npu(), torch.tensor([1, 1, 3]).npu()

    def second(pick):
        slopes = torch.func.grad(lambda x: (pick(x) ** 3).sum())
        return torch.func.grad(lambda x: slopes(x).sum())(x).tolist()

    assert second(lambda x: x[index]) == [0, 12, 0, 18]
    assert second(lambda x: x.gather(0, index)) == [0, 0, 0, 0]


def test_a_fill_that_overflows_gives_infinity():
    x = torch.zeros(2, dtype=torch.half).npu()

    assert x.masked_fill(torch.tensor([True, False]).npu(), -1e9).tolist() == [-torch.inf, 0]
    assert x.fill_(1e9).tolist() == [torch.inf] * 2


def test_inference_mode_on_the_host_does_not_reach_the_device():
    with torch.inference_mode():
        x = torch.ones(3).npu()
        assert (x + x).tolist() == [2, 2, 2]


def test_copies_between_devices_streams_and_pinned_memory():
    x = torch.arange(5.0).pin_memory()
    side = torch_npu.npu.Stream()
    with torch_npu.npu.stream(side):
        doubled = x.npu(non_blocking=True) * 2
    torch_npu.npu.current_stream().wait_stream(side)

    assert (doubled.to("npu:1") + 1).tolist() == [1, 3, 5, 7, 9]
    assert "npu:0" in repr(doubled)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_equal_takes_the_wide_unsigned_dtypes(dtype):
    a, b, c = (torch.tensor([1, last], dtype=dtype).npu() for last in (65535, 65535, 2))
    assert torch.equal(a, b) and not torch.equal(a, c)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_scalar_on_the_cpu_is_at_least_its_equal(dtype):
    values = torch.tensor([1, 2, 3], dtype=dtype).npu()
    assert (torch.tensor(2, dtype=dtype) >= values).tolist() == [True, True, False]
