"""torch.jit.trace and torch.fx.symbolic_trace."""

import io
import pickle

import pytest
import torch
from support.torchscript import needs_torchscript
from torch.fx.experimental.proxy_tensor import make_fx

import ascend_ops
from ascend_ops.library import as_int
from ascend_ops.testing import TABLE, verify_outputs

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_every_operator_traces_with_fx(row):
    call = next(iter(row.examples()))
    arguments = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(arguments)
    proxies = [
        torch.fx.Proxy(arguments.placeholder(f"x{i}"), tracer) for i in range(len(call.args))
    ]
    arguments.output(row.function(*proxies, **call.kwargs).node)
    by_fx = pickle.loads(pickle.dumps(torch.fx.GraphModule({}, arguments)))(*call.args)

    verify_outputs(row, call, by_fx if isinstance(by_fx, tuple) else (by_fx,))


@needs_torchscript
@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_every_operator_traces_with_jit(row):
    call = next(iter(row.examples()))
    verify_outputs(row, call, torch.jit.trace(row.module(call), tuple(call.tensors))(*call.tensors))


TRACERS = {
    "jit": lambda f, x: torch.jit.trace(f, x),
    "fx": lambda f, x: torch.fx.symbolic_trace(f),
}
each_tracer = pytest.mark.parametrize(
    "tracer", [pytest.param("jit", marks=needs_torchscript), "fx"]
)


@each_tracer
def test_a_traced_reshape_follows_the_sizes_of_its_input(tracer):
    def flatten(x):
        rows = ascend_ops.reshape(x, (x.shape[0], -1))
        return rows, ascend_ops.reshape(x, (0, -1, x.shape[1]), allowzero=False)

    x = torch.arange(30.0).view(5, 2, 3)

    rows, pairs = TRACERS[tracer](flatten, torch.ones(2, 3, 4))(x)

    assert torch.equal(rows, x.view(5, 6)) and torch.equal(pairs, x.view(5, 3, 2))


@each_tracer
def test_a_size_of_the_input_as_another_setting(tracer):
    def pool(x):
        return ascend_ops.roi_pool(x, [torch.tensor([[0, 0, 1, 1]])], x.shape[2:])

    x = torch.arange(4.0).view(1, 1, 2, 2)
    assert torch.equal(TRACERS[tracer](pool, torch.ones(1, 1, 3, 1))(x), x)


def traced_and_reloaded(function, *example):
    torch.jit.save(torch.jit.trace(function, example), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def attend(x, shapes):
    """One sample, a third of the way across and half way down."""
    at = torch.tensor([1 / 3, 0.5]).view(1, 1, 1, 1, 1, 2)
    return ascend_ops.ms_deform_attn(x.reshape(1, -1, 1, 1), shapes, at, torch.ones(1, 1, 1, 1, 1))


SHAPES = {
    "sizes": lambda x, shapes: attend(x, [x.shape]),
    "a tensor": attend,
}


@needs_torchscript
@pytest.mark.parametrize("given", SHAPES)
def test_a_traced_ms_deform_attn_follows_the_levels_shapes(given):
    traced = traced_and_reloaded(SHAPES[given], torch.ones(3, 4), torch.tensor([[3, 4]]))

    for height, width in (4, 3), (2, 9):
        x = torch.arange(height * width * 1.0).view(height, width).requires_grad_()
        out = traced(x, torch.tensor([[height, width]]))

        assert out.item() == pytest.approx((height / 2 - 0.5) * width + width / 3 - 0.5)
        assert torch.autograd.grad(out, x)[0].sum().item() == pytest.approx(1)


@needs_torchscript
def test_a_traced_limit_and_scale_follow_the_sizes_in_nms_and_roi_align():
    def detect(x, boxes):
        kept = ascend_ops.nms(boxes, -boxes[:, 0], 0.5, max_output=x.shape[3] // 2)
        whole = torch.tensor([[0, 0, 0, 8, 8.0]])
        return kept, ascend_ops.roi_align(x, whole, 1, (1 / 8, x.shape[3] / 8), 1, True)

    boxes = torch.tensor([0, 0, 1, 1.0]) + 5 * torch.arange(4)[:, None]
    traced = traced_and_reloaded(detect, torch.ones(1, 1, 1, 2), boxes)

    kept, centre = traced(torch.arange(6.0).view(1, 1, 1, 6), boxes)

    assert kept.tolist() == [0, 1, 2] and centre.item() == 2.5


@needs_torchscript
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32], ids=str)
def test_a_traced_reshape_follows_the_values_of_a_tensor(dtype):
    def by_onnx_rules(x, shape):
        return ascend_ops.reshape(x, shape, allowzero=False)

    traced = traced_and_reloaded(by_onnx_rules, torch.ones(2, 6), torch.tensor([0, 2, 3]).to(dtype))

    x = torch.arange(24.0).view(4, 6).T
    for shape, sizes in ([2, 0, -1], (2, 4, 3)), ([0, -1, 1], (6, 4, 1)):
        assert torch.equal(traced(x, torch.tensor(shape, dtype=dtype)), x.reshape(sizes))
    with pytest.raises(RuntimeError):
        traced(x, torch.tensor([6, 4], dtype=dtype))
    with pytest.raises(TypeError, match="reshape: shape must be"):
        torch.jit.trace(by_onnx_rules, (x, torch.tensor([24.0])))


@pytest.mark.parametrize(
    ("function", "sizes"),
    [(attend, [[3, 4]]), (ascend_ops.reshape, [4, 3])],
    ids=["attn", "reshape"],
)
def test_make_fx_does_not_freeze_sizes_that_come_in_a_tensor(function, sizes):
    with pytest.raises(RuntimeError, match="get value out of a tracing tensor"):
        make_fx(lambda x, given: function(x, given))(torch.ones(3, 4), torch.tensor(sizes))


@needs_torchscript
def test_arithmetic_on_a_traced_integer_follows_the_size():
    def formula(n):
        return (40 - 2 * n) // 3 + (1 + n * 2 - 4) + 50 // n

    def function(x):
        count = formula(as_int("f", "size", x.shape[0]))
        return ascend_ops.padded_nms(x, x[:, 0], 0.5, count)[0]

    traced = torch.jit.trace(function, torch.rand(5, 4))
    assert [len(traced(torch.rand(n, 4))) for n in (3, 11)] == [formula(3), formula(11)]
