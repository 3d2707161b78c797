"""If, and the nodes that are expanded by ONNX's definitions."""

import pytest
import torch
from graphs.helpers import (
    assert_shapes_stay_on_host,
    check,
    check_one_compiled_graph,
    parse,
)

from ascend_ops.onnx import load

# Both branches name their values alike, and one holds a weight of its own.
ON_SHAPES = parse("""(float[n,w] x) => (float[] y) <int64[1] five={5}, int64[1] rest={-1}> {
    rows = Shape<end=1>(x)  many = Greater(rows, five)
    shape, z = If(many) <
        then_branch = a () => (int64[] s, float[] t) <float[1] gain={3}> {
            s = Concat<axis=0>(rest, rows)  t = Mul(x, gain) },
        else_branch = b () => (int64[] s, float[] t) { s = Concat<axis=0>(rows, rest)  t = Neg(x) }>
    y = Reshape(z, shape) }""")


def test_an_if_on_shapes_stays_symbolic():
    for sizes in ([(7, 3), (9, 4)], [(2, 7), (4, 3)]):
        torch.compiler.reset()
        samples = [(torch.randn(size),) for size in sizes]
        assert_shapes_stay_on_host(ON_SHAPES, *samples[0])
        check_one_compiled_graph(ON_SHAPES, samples)


def test_a_branchs_weight_trains():
    module = load(ON_SHAPES)
    module(torch.ones(6, 2)).sum().backward()
    assert module.initializer("gain").grad.item() == 12


def test_nested_ifs_on_data_compile_into_one_graph():
    model = parse("""(float[n] x) => (float[] y) <float zero={0}, int64 none={0}> {
        above = Greater(x, zero)  places = NonZero(above)
        count = Size(places)  empty = Equal(count, none)
        y = If(empty) <
            then_branch = a () => (float[] r) { r = Identity(x) },
            else_branch = b () => (float[] r) {
                total = ReduceSum<keepdims=0>(x)  gains = Greater(total, zero)
                r = If(gains) <
                    then_branch = c () => (float[] v) { v = Mul(x, total) },
                    else_branch = d () => (float[] v) { v = Concat<axis=0>(x, x) }> }> }""")
    rows = [[-1.0, -2, -3], [1.0, 2, -1, 4], [1.0, -5]]
    check_one_compiled_graph(model, [(torch.tensor(row),) for row in rows])


def test_what_a_branch_or_a_definition_lacks_is_listed():
    model = parse("""(float[] x, bool c) => (float[] y) { z = Bernoulli(x)  y = If(c) <
        then_branch = a () => (float[] r) { r = Hardmax(z) },
        else_branch = b () => (float[] r) { r = Loop("", c, x) <
            body = l (int64 i, bool on, float[] v) => (bool on, float[] v) {}> }> }""")
    listed = "(?s)'RandomUniformLike' in the definition of 'Bernoulli'.*'Hardmax'.*'Loop'"
    with pytest.raises(ValueError, match=listed):
        load(model)


def test_branches_must_give_every_output():
    model = parse("""(float[] x, bool c) => (float[] y, float[] z) { y, z = If(c) <
        then_branch = a () => (float[] r) { r = Neg(x) },
        else_branch = b () => (float[] r) { r = Abs(x) }> }""")
    with pytest.raises(ValueError, match="must give 2 values, got 1"):
        load(model)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "y = PRelu(x, slope)"),
        (9, "y = HardSigmoid<alpha=0.3>(x)"),
        (11, "y = ReduceL2<axes=[1,-1], keepdims=0>(x)"),
        (13, "y = ReduceLogSumExp(x)"),
        (11, "y = LogSoftmax<axis=2>(x)"),
        (11, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
        (9, "y = SpaceToDepth<blocksize=2>(x)"),
        (20, "z = Gelu(x)  y = Gelu(z)"),
    ],
)
def test_a_definition_serves_each_opset(opset, node):
    text = f"(float[n,4,h,w] x) => (float[] y) <float[4,1,1] slope={{1,2,3,4}}> {{ {node} }}"
    samples = [(torch.randn(size),) for size in [(2, 4, 6, 8), (3, 4, 10, 12)]]
    check(parse(text, opset), *samples[0])
    if "DepthToSpace" in node:  # its definition computes with shapes
        check_one_compiled_graph(parse(text, opset), samples)


def test_a_definition_gets_the_dtype_of_a_value_inside_the_graph():
    model = parse(
        """(float[2,4,3] x) => (double[] y) <double[4] scale={1,2,3,4}> {
        z = Cast<to=11>(x)  y = GroupNormalization<num_groups=2>(z, scale, scale) }""",
        21,
    )
    x, scale = torch.randn(2, 4, 3), torch.arange(1.0, 5).double()
    expected = torch.nn.functional.group_norm(x.double(), 2, scale, scale)
    torch.testing.assert_close(load(model)(x), expected, rtol=1e-4, atol=1e-4)


def test_an_expanded_nodes_weight_trains():
    module = load(parse("(float[] x) => (float[] y) <float[1] s={0.5}> { y = PRelu(x, s) }"))
    module(torch.tensor([-3.0, 2])).sum().backward()
    assert [weight.grad.item() for weight in module.parameters()] == [-3]


def test_layer_normalization_far_from_zero():
    model = parse("(float[] x, float[] s) => (float[] y) { y = LayerNormalization(x, s) }")
    result = load(model)(torch.tensor([[9999.0, 10001]]), torch.ones(2))
    torch.testing.assert_close(result, torch.tensor([[-1.0, 1]]), rtol=0, atol=2e-3)


def test_scatters_and_sums_compile_once():
    model = parse("""(float[n,w] x, int64[k,1] rows) => (float[] y) <int64 one={1}> {
        picked = GatherND(x, rows)  sums = CumSum<exclusive=1, reverse=1>(picked, one)
        z = ScatterND<reduction="add">(x, rows, sums)
        shape = Shape(sums)  places = Expand(rows, shape)
        y = ScatterElements<reduction="max">(z, places, sums) }""")
    cases = [((5, 4), [[0], [-1], [0]]), ((7, 3), [[6], [2]])]
    check_one_compiled_graph(model, [(torch.randn(s), torch.tensor(rows)) for s, rows in cases])


def test_a_scatter_past_one_axis_does_not_land_in_the_next_row():
    model = parse("(float[] x, int64[] i, float[] u) => (float[] y) { y = ScatterND(x, i, u) }")
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        load(model)(torch.zeros(2, 3), torch.tensor([[0, 3]]), torch.ones(1))
