"""A loaded graph writes over its large intermediate tensors, and over nothing else."""

import pytest
import torch
from graphs.helpers import check, parse

from ascend_ops.onnx import load

SIDE = 130  # of a matrix just large enough
CONSTANTS = "<int64[1] flat={-1}, int64[1] zero={0}, bool yes={1}, float half={0.5}, int64 two={2}>"


def graph(body):
    return parse(f"(float[] x) => (float[] y, float[] z) {CONSTANTS} {{ {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        "y = Neg(x)  z = Mul(x, x)",
        "y = Neg(x)  z = Add(y, x)",
        "t = Neg(x)  y = Exp(t)  z = Mul(t, t)",
        "t = Neg(x)  y = Reshape(t, flat)  z = Exp(t)",
        "t = Neg(x)  y = Max(t)  z = Relu(t)",
        "t = Max(x)  y = Exp(t)  z = Neg(y)",
        "t = Transpose(x)  y = Exp(t)  z = Sub(half, y)",
        "t = Neg(x)  u = Unsqueeze(x, zero)  y = Add(t, u)  z = Abs(x)",
        "t = Abs(x)  u = Pow(t, two)  y = Div(half, u)  z = Abs(x)",
        "t = Neg(x)  c = Less(t, half)  y = Where(c, half, t)  z = Abs(x)",
        "t = Gather(x, zero)  u = Neg(x)  y = Min(t, u)  z = MatMul(x, x)",
        """t = Neg(x)  y = If(yes) <then_branch = a () => (float[] r) { r = Identity(t) },
            else_branch = b () => (float[] r) { r = Abs(x) }>  z = Exp(t)""",
    ],
)
def test_no_value_that_is_still_needed_changes(body):
    x = torch.rand(SIDE, SIDE) - 0.75
    before = x.clone()
    check(graph(body), x)
    assert torch.equal(x, before)


CHAIN = "a = Neg(x)  b = Exp(a)  c = Mul(b, x)  d = Relu(c)  y = Sub(d, half)  z = Identity(x)"


def test_a_chain_allocates_once(monkeypatch):
    module, x = load(graph(CHAIN)), torch.rand(SIDE, SIDE)
    step, first = module._interpreter._overwriting_steps[0], []
    monkeypatch.setattr(step, "convert", lambda x: first.append(-x) or first[0])
    y = module(x)[0]
    assert y is first[0] and torch.equal(y, (x.neg().exp() * x).relu() - 0.5)


def test_gradients_have_the_values_that_they_saved():
    x = torch.rand(SIDE, SIDE, requires_grad=True)
    (grad,) = torch.autograd.grad(load(graph(CHAIN))(x)[0].sum(), x)
    torch.testing.assert_close(grad, (1 - x) * x.neg().exp())
