"""A user's operator, from a schema, a rule and a reference alone, and with parts added."""

import itertools
import weakref

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from ascend_ops.library import Operator
from ascend_ops.testing.table import normal

_numbers = itertools.count()


def operator(signature, rule, reference):
    return Operator(f"library_test::op{next(_numbers)}{signature}", rule, reference)


def like(x):
    return torch.empty_like(x)


def mix(parts, bias=None, power=2, *, gain=None, shift=0.5):
    total = sum(part**power for part in parts) + shift
    total = total if bias is None else total + bias.sin()
    total = total if gain is None else total * gain
    return total, [part * total for part in parts], total.argmax()


MIX = operator(
    "(Tensor[] parts, Tensor? bias=None, int power=2, *, Tensor? gain=None, float shift=0.5)"
    " -> (Tensor, Tensor[], Tensor)",
    lambda parts: (
        like(parts[0]),
        list(map(like, parts)),
        parts[0].new_empty((), dtype=torch.long),
    ),
    mix,
)

USES = {
    "a list": lambda f, x: f([x, x.cos()]),
    "only an optional tensor": lambda f, x: f([torch.ones(2, 3, dtype=x.dtype)], x, 3),
    "only a keyword": lambda f, x: f([torch.ones(2, 3, dtype=x.dtype)], gain=x, shift=2.0),
    "all": lambda f, x: f([x, x, torch.ones(2, 3, dtype=x.dtype)], x[0], gain=x.sum()),
}


def joined(use, f):
    def run(x):
        total, products, position = use(f, x)
        return total + products[-1] + position

    return run


def scalar(f):
    return lambda x: f(x).sin().sum()


def dual(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))).tangent


def derivatives(f, x, order):
    y = x = x.clone().requires_grad_()
    y = f(x)
    for _ in range(order):
        (y,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return y


def offloaded(f, x):
    with torch.autograd.graph.save_on_cpu():
        return derivatives(f, x, 1)


def compiled(f, x):
    x = x.clone().requires_grad_()
    torch.compiler.reset()
    y = torch.compile(f, backend="aot_eager", fullgraph=True, dynamic=True)(x)
    return y, torch.autograd.grad(y.sum(), x)


MODES = {
    "plain": lambda f, x: f(x),
    "third derivative": lambda f, x: derivatives(f, x, 3),
    "checkpoint": lambda f, x: derivatives(lambda x: checkpoint(f, x, use_reentrant=False), x, 1),
    "saved tensor hooks": offloaded,
    "dual tensors": dual,
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(scalar(f))(x),
    "jacrev of jacfwd": lambda f, x: func.jacrev(func.jacfwd(scalar(f)))(x),
    "vmap": lambda f, x: func.vmap(f, in_dims=1)(torch.stack([x, -x, x * x], 1)),
    "vmap of vmap": lambda f, x: func.vmap(func.vmap(f))(x * normal(2, 3, 1, 1)),
    "vmap of grad": lambda f, x: func.vmap(func.grad(scalar(f)))(torch.stack([x, -x])),
    "grad of vmap": lambda f, x: func.grad(scalar(func.vmap(f)))(torch.stack([x, -x])),
    "compiled": compiled,
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("use", USES)
def test_three_things_give_every_mode(use, mode):
    x = normal(2, 3, dtype=torch.float64)
    actual, expected = (MODES[mode](joined(USES[use], f), x) for f in (MIX.op, mix))
    torch.testing.assert_close(actual, expected)


def test_the_operator_is_in_the_callers_namespace():
    op = Operator("library_test::twice.int(Tensor x, int n) -> Tensor", like, lambda x, n: n * x).op

    assert op is torch.ops.library_test.twice.int
    assert op(torch.ones(1), n=2).item() == 2


def test_a_builtin_can_be_the_reference():
    sine = operator("(Tensor self) -> Tensor", torch.empty_like, torch.sin)
    assert func.grad(sine.op)(torch.tensor(0.0)) == 1


def test_the_kernel_gives_the_values_also_while_the_reference_gives_the_gradient():
    square = operator("(Tensor x) -> Tensor", like, lambda x: x * x)
    square.cpu_kernel(lambda out: out.fill_(7))
    x = torch.tensor(3.0, requires_grad=True)

    y = square.op(x)
    y.mul_(2).backward()

    assert (y.item(), x.grad.item()) == (14, 12)


def test_a_result_never_aliases_the_input():
    same = operator("(Tensor x) -> Tensor", like, lambda x: x)
    x = torch.ones(2, 3)
    for y in same.op(x), func.vmap(same.op)(x), func.jvp(same.op, (x,), (x,))[1]:
        y.zero_()
    assert x.sum() == 6


def test_vmap_of_a_reference_that_reads_its_data():
    positive = operator("(Tensor x) -> Tensor", lambda x: x.new_empty(()), lambda x: x[x > 0].sum())
    assert func.vmap(positive.op)(torch.tensor([[1.0, -2, 3], [-1, -1, 5]])).tolist() == [4, 5]


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f(x),
        lambda f, x: func.vmap(f)(x),
        lambda f, x: func.jvp(f, (x,), (x,)),
    ],
)
@pytest.mark.parametrize(
    "reference", [lambda x: x.sum(), lambda x: x[..., :1], lambda x: (x, x), lambda x: x * 1j]
)
def test_a_reference_that_disagrees_with_the_rule_is_an_error(reference, call):
    wrong = operator("(Tensor x) -> Tensor", like, reference)
    with pytest.raises(
        RuntimeError, match=r"library_test::op\d+: the reference gave .* rule alloc"
    ):
        call(wrong.op, torch.ones(2, 3))


@pytest.mark.parametrize(
    ("schema", "error", "message"),
    [
        ("f(Tensor x) -> Tensor", ValueError, "f: schema must begin with a namespace"),
        ("library_test::f(Tensor y) -> Tensor", TypeError, r"the rule must .* \['y'\], got 'x'"),
        ("library_test::f(Tensor(a!) x) -> Tensor", ValueError, "must not alias or write"),
        ("library_test::f(Tensor x) -> int", ValueError, "must return tensors"),
    ],
)
def test_a_bad_definition_is_named(schema, error, message):
    with pytest.raises(error, match=message):
        Operator(schema, like, like)


def test_parts_get_arguments_by_name_in_any_order():
    line = operator("(Tensor x, float a, *, float b) -> Tensor", like, lambda b, x, a: a * x + b)
    line.cpu_kernel(lambda out, *, b, a, x: out.copy_(a * x + b))
    line.derivatives(["x"], backward=lambda grad, a: grad * a * 10)
    x = torch.tensor(1.0, requires_grad=True)

    y = line.op(x, 2, b=3)

    assert (y.item(), torch.autograd.grad(y, x)[0].item()) == (5, 20)


def test_parts_written_before_an_argument_was_appended_stay_right():
    used = []

    def noting(part, value):
        used.append(part)
        return value

    square = operator(
        "(Tensor x, float gain=1.0, *, Tensor? bias=None) -> Tensor",
        like,
        lambda x, gain, bias: gain * x * x + (0 if bias is None else bias),
    )
    square.cpu_kernel(lambda out, x: noting("kernel", out.copy_(x * x)))
    square.derivatives(
        ["x"],
        backward=lambda grad, x: noting("backward", 2 * x * grad),
        jvp=lambda tangent, _, x: noting("jvp", 2 * x * tangent),
    )
    square.vmap(lambda size, batched, x: noting("vmap", x * x))
    x = torch.tensor(3.0)

    def answers(f):
        return [
            v.item() for v in (f(x), func.grad(f)(x), dual(f, x) / x.cos(), func.vmap(f)(x[None]))
        ]

    assert answers(lambda x: square.op(x, 2.0)) == pytest.approx([18, 12, 12, 18])
    assert answers(lambda x: square.op(x, bias=x)) == pytest.approx([12, 7, 7, 12])
    assert not used
    assert answers(square.op) == pytest.approx([9, 6, 6, 9])
    assert set(used) == {"kernel", "backward", "jvp", "vmap"}


def test_only_what_backward_names_is_kept_alive():
    scale = operator("(Tensor x, Tensor w) -> Tensor", like, lambda x, w: x * w)
    scale.derivatives(["x"], backward=lambda grad, w: grad * w)
    leaf, w = torch.ones(1, requires_grad=True), torch.tensor([5.0], requires_grad=True)
    x = leaf + 1
    alive = weakref.ref(x)

    y = scale.op(x, w)
    del x

    assert alive() is None
    assert torch.autograd.grad(y, [leaf, w], allow_unused=True) == (5, None)
    assert func.grad(lambda w: func.vmap(scale.op)(leaf.detach(), w).sum())(w.detach()) == 0


def test_backward_is_told_which_gradients_are_needed():
    seen = []
    add = operator("(Tensor x, Tensor?[] rest) -> Tensor", like, lambda x, rest: x + rest[1])

    def backward(grad, needs_grad):
        seen.append(needs_grad)
        return None, [None, grad]

    add.derivatives(["x", "rest"], backward=backward)
    y = torch.ones((), requires_grad=True)
    add.op(torch.ones(()), [None, y]).backward()

    assert (seen, y.grad.item()) == ([(False, [None, True])], 1)


def test_autocast_does_not_lower_a_reference_or_a_kernel():
    product = operator("(Tensor x) -> Tensor", like, lambda x: x @ x)
    x = torch.tensor([[257.0]], requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        by_reference = product.op(x)
        by_reference.backward()
        product.cpu_kernel(lambda out, x: out.copy_(x @ x))
        by_kernel = product.op(x)

    assert (by_reference.item(), by_kernel.item(), x.grad.item()) == (257**2, 257**2, 514)
