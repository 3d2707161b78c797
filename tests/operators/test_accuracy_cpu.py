"""Promises about values that are stricter than the table's tolerance."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

import ascend_ops
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import normal

pytestmark = pytest.mark.usefixtures("cpu_kernel")

RAMP = torch.arange(16.0).view(1, 1, 4, 4)


def exact_moments(values):
    numbers = [Fraction(value) for value in values.tolist()]
    mean = sum(numbers) / len(numbers)
    return sum((number - mean) ** 2 for number in numbers) / (len(numbers) - 1), mean


def along_every_route(values):
    """var_mean of `values` as a row, a strided row, a column and a strided column."""
    columns = values[:, None].repeat(1, 18)
    yield ascend_ops.var_mean(values)
    yield ascend_ops.var_mean(columns[:, 0])
    for matrix in (columns, columns[:, ::2]):
        variance, mean = ascend_ops.var_mean(matrix, 0)
        yield variance[-1], mean[-1]


def relative_error(actual, exact):
    return abs(Fraction(actual.item()) / exact - 1)


@pytest.mark.parametrize("outlier_at", [None, 0, 1, 512, 16384, -1])
def test_float32_variance_is_within_2e_7(outlier_at):
    values = normal(20_000) + 1e6
    if outlier_at is not None:
        values[outlier_at] = 1e20
    exact_variance, exact_mean = exact_moments(values)
    for variance, mean in along_every_route(values):
        assert relative_error(variance, exact_variance) < 2e-7
        assert relative_error(mean, exact_mean) < 2e-7


@pytest.mark.parametrize(("offset", "first"), [(0, 1), (1e9, 1e9), (0, 1e12), (1e153, -1e155)])
def test_float64_is_as_accurate_as_torch(offset, first):
    values = normal(5000, dtype=torch.float64) + offset
    values[0] = first
    exact = exact_moments(values)[0]
    theirs = values.var()
    allowed = max(relative_error(theirs, exact) if theirs.isfinite() else 0, 1e-15)
    for variance, _ in along_every_route(values):
        assert relative_error(variance, exact) <= allowed


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_constant_input_has_variance_zero_at_any_magnitude(dtype):
    limits = torch.finfo(dtype)
    for value in (0.1, limits.max, limits.min, limits.tiny / 4):
        values = torch.full((2500,), value, dtype=dtype)
        for variance, mean in along_every_route(values):
            assert (variance.item(), mean.item()) == (0, values[0].item())


def test_float64_mean_survives_an_overflowing_variance():
    values = torch.tensor([1.5e308, -1.5e308, 1.5e308, 1.5e308], dtype=torch.float64)
    assert [moment.item() for moment in ascend_ops.var_mean(values)] == [math.inf, 0.75e308]


def test_a_16_bit_mean_is_rounded_once():
    # The mean, 1 + 2^-8 + 2^-42, lies just above a tie; in float32 it would be the tie itself.
    values = torch.tensor([2, 2 + 2**-6, 2**-40, 0], dtype=torch.bfloat16)
    assert ascend_ops.var_mean(values)[1].item() == 1 + 2**-7


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_gradient_does_not_inherit_the_rounding_of_the_mean(dtype):
    low = 2 / torch.finfo(dtype).eps  # the dtype has no low + 1
    values = torch.tensor([low, low + 2], dtype=dtype, requires_grad=True)
    ascend_ops.var_mean(values)[0].backward()
    assert values.grad.tolist() == [-2, 2]


@pytest.mark.parametrize("shape", [(3, 700, 3), (19, 5, 37)])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 2), (1, 2)])
def test_the_gradient_finds_each_slice_in_any_layout(shape, order, dims):
    ours = normal(*shape).permute(order).requires_grad_()
    exact = ours.detach().double().requires_grad_()
    grads = [normal(*moment.shape) for moment in torch.var_mean(exact, dims)]
    torch.autograd.backward(ascend_ops.var_mean(ours, dims), grads)
    torch.autograd.backward(torch.var_mean(exact, dims), grads)
    torch.testing.assert_close(ours.grad, exact.grad.float())


def test_variance_at_the_edges_of_its_formula():
    variance, mean = ascend_ops.var_mean(torch.tensor([1.0, 3.0]), correction=3)
    assert (variance.item(), mean.item()) == (math.inf, 2)
    assert all(moment.isnan() for moment in ascend_ops.var_mean(torch.empty(0)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_survives_pooling(dtype):
    values = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 64, 32, 32)
    out = ascend_ops.roi_pool(values, torch.tensor([[0, 0, 0, 31, 31]]), 32)
    numbers = ~values.isnan()
    assert torch.equal(out.isnan(), ~numbers)
    assert torch.equal(out.view(torch.int16)[numbers], values.view(torch.int16)[numbers])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("position", [0.25, 0.5, 0.75])
def test_16_bit_results_round_to_nearest_even(dtype, position):
    values = torch.arange(2**15).short().view(dtype)
    values = values[values.isfinite()]
    neighbours = torch.stack([values[:-1], values[1:]], -1)
    neighbours = torch.cat([neighbours, -neighbours])
    box = torch.tensor([[0, position - 0.5, -0.5, position + 0.5, 0.5]])
    out = ascend_ops.roi_align(neighbours[None, :, None], box, 1)
    expected = neighbours.double() @ torch.tensor([1 - position, position]).double()
    assert torch.equal(out.flatten(), expected.to(dtype))


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [(torch.float16, torch.int16), (torch.float32, torch.int32), (torch.float64, torch.int64)],
)
def test_complex_keeps_every_bit(dtype, bits):
    limits = torch.iinfo(bits)
    parts = torch.randint(limits.min, limits.max, (2, 999), dtype=bits, generator=torch.Generator())
    parts[0, 5] = torch.tensor(math.inf, dtype=dtype).view(bits) + 1  # a signalling NaN
    out = ascend_ops.complex(*parts.view(dtype))
    assert torch.equal(torch.view_as_real(out).view(bits), parts.t())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_complex_streams_a_large_result_whole(dtype):
    """Rows of an odd length start at every distance from a cache line."""
    real, imag = normal(2, 1025, 4100).to(dtype)[..., 1:]
    pairs = torch.view_as_real(ascend_ops.complex(real, imag))
    assert pairs[..., 0].equal(real) and pairs[..., 1].equal(imag)


@pytest.mark.parametrize("dim", [0, 1], ids=["columns", "rows"])
def test_var_mean_finds_infinities_in_any_part_of_a_long_slice(dim):
    # Each pair of places gets each pair of values. 0 and 512 are the first places of parts.
    places, values = [0, 512, 700, 39_999], [math.inf, -math.inf, math.nan, 1]
    cases = list(itertools.product(itertools.combinations(places, 2), values, values))
    slices = normal(len(cases), 40_000)
    for row, (at, *pair) in zip(slices, cases, strict=True):
        row[list(at)] = torch.tensor(pair, dtype=row.dtype)
    with np.errstate(invalid="ignore"):
        expected = [torch.from_numpy(of(slices.double().numpy(), 1)) for of in (np.var, np.mean)]
    found = ascend_ops.var_mean(slices if dim else slices.T.contiguous(), dim, correction=0)
    torch.testing.assert_close(list(found), expected, equal_nan=True, check_dtype=False)


def test_roi_pool_rounds_halves_away_from_zero():
    assert ascend_ops.roi_pool(RAMP, torch.tensor([[0, 0, 0, 5, 5]]), 1, 0.5).item() == 15


@pytest.mark.parametrize("scale", [1 / 16, 0.3, 1.0])
def test_roi_pool_equals_onnx_runtime(scale):
    x, boxes = normal(2, 20, 38, 63), random_boxes(80, 2, 63 / scale)
    boxes[::2] = boxes[::2].round()  # with these scales, many edges fall on a half
    names = {name: helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xby"}
    node = helper.make_node(
        "MaxRoiPool", ["x", "b"], ["y"], pooled_shape=[7, 6], spatial_scale=scale
    )
    graph = helper.make_graph([node], "pool", [names["x"], names["b"]], [names["y"]])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (expected,) = session.run(None, {"x": x.numpy(), "b": boxes.numpy()})
    np.testing.assert_array_equal(ascend_ops.RoIPool((7, 6), scale)(x, boxes), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_roi_align_on_a_ramp(dtype):
    box = torch.tensor([[0, 1, 1, 3, 3]])
    for aligned, expected in [(True, [5, 6, 9, 10]), (False, [7.5, 8.5, 11.5, 12.5])]:
        module = ascend_ops.RoIAlign(2, 1.0, sampling_ratio=1, aligned=aligned)
        assert module(RAMP.to(dtype), box).flatten().tolist() == expected


def test_roi_align_on_boxes_that_crash_others():
    def align(*box, **options):
        return ascend_ops.roi_align(RAMP, torch.tensor([[0, *box]]), 1, **options).item()

    assert math.isnan(align(0, math.nan, 3, 3))
    assert align(3, 3, 1, 1, aligned=True) == 0
    # Four samples in row 1 lie on the map, at 4.5, 5.5, 6.5 and 7, among a billion.
    assert align(0, 0.5, 1e9, 1.5) == pytest.approx(23.5e-9)
    for far in (1e9, 1e30, 3e38):
        assert 0 <= align(-far, -far, far, far) < 1e-12


def test_nms_on_inputs_that_others_get_wrong():
    def boxes(*rows):
        return torch.tensor(rows, dtype=torch.float16)

    assert ascend_ops.nms(boxes(*[(0, 0, 5, 5)] * 40), torch.ones(40), 0.5).tolist() == [0]
    ones = torch.ones(2, dtype=torch.float16)
    assert ascend_ops.nms(boxes(*[(0, 0, 320, 320)] * 2), ones, 0.5).tolist() == [0]
    apart = boxes((0, 0, 9, 9), (-10, -10, -1, -1))
    assert ascend_ops.nms(apart, torch.tensor([-3.0, -2.0]), 0.5).tolist() == [1, 0]
    assert ascend_ops.batched_nms(apart, ones, torch.tensor([0, 1]), 0.5).tolist() == [0, 1]
    far = boxes(*[(990, 990, 1000, 1000)] * 2)
    assert ascend_ops.batched_nms(far, ones, torch.tensor([70, 70]), 0.5).tolist() == [0]
