"""One row checks an operator with optional tensors, a list, keywords and several results."""

import numpy as np
import pytest
import torch

from ascend_ops.library import Operator
from ascend_ops.testing import MODES, BadCall, Call, Row, checks, normal
from ascend_ops.testing.table import of_magnitudes


def rule(parts, bias, gate, power):
    for index, part in enumerate(parts):
        torch._check_value(
            part.shape == parts[0].shape, lambda i=index: f"blend: parts[{i}] has another shape"
        )
    first = parts[0]
    return first.new_empty(first.shape), first.new_empty((), dtype=torch.int64), first.new_empty(())


def reference(parts, bias, gate, power):
    total = torch.stack(parts).pow(power).sum(0)
    total = total if bias is None else total + bias
    total = total if gate is None else total * gate
    return total, (parts[0] > 0).sum(), total.sum()


BLEND = Operator(
    "any_schema::blend(Tensor[] parts, Tensor? bias=None, *, Tensor? gate=None, int power=2)"
    " -> (Tensor, Tensor, Tensor)",
    rule,
    reference,
)


def oracle(parts, bias=None, *, gate=None, power=2):
    ungated = sum(part**power for part in parts) + (0 if bias is None else bias)
    total = ungated * (1 if gate is None else gate)

    def pull_back(grad_total, grad_sum):
        grad = grad_total + grad_sum
        inner = grad * (1 if gate is None else gate)
        return [
            [inner * power * part ** (power - 1) for part in parts],
            None if bias is None else inner.sum(0),
            None if gate is None else grad * ungated,
        ]

    return [total, np.array((parts[0] > 0).sum()), total.sum()], pull_back


def samples():
    a, b, gate = (normal(2, 3, seed=seed) for seed in range(3))
    yield Call("bare", [a])
    yield Call("everything", [a, b], normal(3, seed=3), gate=gate, power=3)
    yield Call("float64", [a.double(), b.double()])


ROW = Row(
    BLEND.op,
    samples,
    lambda: [BadCall(Call("two shapes", [normal(2), normal(3)]), ValueError, r"parts\[1\]")],
    oracle,
    exact=False,
    differentiable=["parts", "bias", "gate"],
)


@pytest.mark.parametrize("check", checks(ROW), ids=str)
def test_blend(check):
    check()


def test_no_mode_is_left_out():
    assert {check.mode for check in checks(ROW)} == set(MODES)


def test_examples_default_to_one_for_each_set_of_arguments():
    assert [call.name for call in ROW.examples()] == ["bare", "everything"]


def test_tensors_in_lists_and_keywords_get_gradients():
    assert [ROW.inputs(call) for call in ROW.examples()] == [[0], [0, 1, 2, 3]]


def test_a_misspelt_argument_or_mode_is_named():
    with pytest.raises(ValueError, match=r"Row: differentiable .* got \['bais'\]"):
        Row(BLEND.op, samples, list, oracle, exact=False, differentiable=["bais"])
    with pytest.raises(ValueError, match=r"checks: modes .* got \['vamp'\]"):
        checks(ROW, modes=["vamp"])


SQUARES = Operator(
    "any_schema::squares(Tensor[] parts) -> Tensor[]",
    lambda parts: [part.new_empty(part.shape) for part in parts],
    lambda parts: [part * part for part in parts],
)
SQUARES.derivatives(
    ["parts"],
    backward=lambda grads, parts: [
        grad if grad is None else 2 * grad * part for grad, part in zip(grads, parts, strict=True)
    ],
)


def squares_oracle(parts):
    def pull_back(*grads):
        return [[2 * grad * part for grad, part in zip(grads, parts, strict=True)]]

    return [[part**2 for part in parts]], pull_back


LISTS = Row(
    SQUARES.op,
    lambda: [Call("two shapes", [normal(2, 3), normal(4)]), Call("float64", [normal(2).double()])],
    list,
    squares_oracle,
    exact=False,
    magnitudes=of_magnitudes(squares_oracle),
)


@pytest.mark.parametrize(
    "check", checks(LISTS, modes=["values", "backward", "vmap", "gradcheck"]), ids=str
)
def test_a_list_of_results(check):
    check()


def test_lists_pass_through_nested_levels_of_torchs_older_vmap():
    rows, columns = torch.arange(6.0).view(2, 3), torch.arange(4.0)
    vmap = torch._vmap_internals._vmap

    def total(row, column):
        first, second = SQUARES.op([row, column])
        return first + 10 * second

    result = vmap(lambda row: vmap(lambda column: total(row, column))(columns))(rows)
    assert torch.equal(result, rows[:, None] ** 2 + 10 * columns[:, None] ** 2)
