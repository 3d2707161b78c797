"""torch.jit.trace and torch.fx.symbolic_trace."""

import pickle

import pytest
import torch

import ascend_ops
from ascend_ops.testing import TABLE, verify_outputs

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.mark.parametrize("row", TABLE, ids=repr)
def test_every_operator_traces(row):
    call = next(iter(row.examples()))
    arguments = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(arguments)
    proxies = [
        torch.fx.Proxy(arguments.placeholder(f"x{i}"), tracer) for i in range(len(call.args))
    ]
    arguments.output(row.function(*proxies, **call.kwargs).node)
    by_fx = pickle.loads(pickle.dumps(torch.fx.GraphModule({}, arguments)))(*call.args)
    by_jit = torch.jit.trace(row.module(call), tuple(call.tensors))(*call.tensors)

    verify_outputs(row, call, by_fx if isinstance(by_fx, tuple) else (by_fx,))
    verify_outputs(row, call, by_jit)


TRACERS = {
    "jit": lambda f, x: torch.jit.trace(f, x),
    "fx": lambda f, x: torch.fx.symbolic_trace(f),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_reshape_follows_the_sizes_of_its_input(tracer):
    def flatten(x):
        rows = ascend_ops.reshape(x, (x.shape[0], -1))
        return rows, ascend_ops.reshape(x, (0, -1, x.shape[1]), allowzero=False)

    x = torch.arange(30.0).view(5, 2, 3)

    rows, pairs = TRACERS[tracer](flatten, torch.ones(2, 3, 4))(x)

    assert torch.equal(rows, x.view(5, 6)) and torch.equal(pairs, x.view(5, 3, 2))


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_size_of_the_input_as_another_setting(tracer):
    def pool(x):
        return ascend_ops.roi_pool(x, [torch.tensor([[0, 0, 1, 1]])], x.shape[2:])

    x = torch.arange(4.0).view(1, 1, 2, 2)
    assert torch.equal(TRACERS[tracer](pool, -x)(x), x)
