"""Quantization, and products of int8 matrices, alone and for each expert."""

import struct

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from support.on_both import TOLERANCES, normal
from torch.utils._pytree import tree_map_only

pytestmark = pytest.mark.machines("a2-queue0", slow=["950-queue1"])


def on_npu(function, *arguments, **options):
    arguments, options = tree_map_only(torch.Tensor, torch.Tensor.npu, (arguments, options))
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, function(*arguments, **options))


def int8(*shape):
    return (normal(*shape) * 20).to(torch.int8)


def assert_near(actual, expected, dtype):
    tolerance = TOLERANCES[dtype]
    torch.testing.assert_close(actual, expected.to(dtype), rtol=tolerance, atol=tolerance)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32])
def test_torchs_quantized_tensors(dtype):
    def quantized(x, scales, zero_points):
        by_channel = torch.quantize_per_channel(x, scales, zero_points, 1, dtype)
        return by_channel.dequantize(), torch.quantize_per_tensor(x, 0.125, 3, dtype).dequantize()

    inputs = normal(2, 3, 5) * 9, torch.tensor([0.5, 0.25, 0.0625]), torch.tensor([0, 7, 100])
    torch.testing.assert_close(on_npu(quantized, *inputs), quantized(*inputs))


def test_npu_quantize_divides_or_multiplies_and_rounds_halves_to_even():
    x, scales = torch.tensor([[1.0, 3, 900], [5, -1, -900]]), torch.tensor([2.0, 2, 4])
    offsets = torch.tensor([0, 10, 1], dtype=torch.int32)
    expected = [[0, 12, 127], [2, 10, -128]]

    divided = on_npu(torch_npu.npu_quantize, x, scales, offsets, torch.qint8, 1)
    multiplied = on_npu(
        torch_npu.npu_quantize, x, 1 / scales, offsets * 1.0, torch.qint8, -1, False
    )

    assert divided.tolist() == multiplied.tolist() == expected


def test_dynamic_quant():
    x = torch.tensor([[254.0, -3, 100], [1, -63.5, 2], [0, 0, 0]]).half()
    smooth = torch.tensor([[0.5, 1, 1], [4, 2, 1]]).half()
    ends = torch.tensor([1, 3], dtype=torch.int32)

    def quantized(**options):
        return [part.tolist() for part in on_npu(torch_npu.npu_dynamic_quant, x, **options)]

    assert quantized() == [[[127, -2, 50], [2, -127, 4], [0, 0, 0]], [2, 0.5, 0]]
    assert quantized(smooth_scales=smooth[0])[0][:2] == [[127, -3, 100], [1, -127, 4]]
    by_expert = quantized(smooth_scales=smooth, group_index=ends)
    assert by_expert == [[[127, -3, 100], [4, -127, 2], [0, 0, 0]], [1, 1, 0]]


def test_asymmetric_dynamic_quant_spans_the_whole_range():
    x = torch.tensor([[-10.0, 500, 30]]).half()
    results = on_npu(torch_npu.npu_dynamic_quant_asymmetric, x)
    assert [part.tolist() for part in results] == [[[-128, 127, -108]], [2], [-123]]


@pytest.mark.parametrize(
    ("round_mode", "bits"), [(0, 0xBDCCC000), (1, 0xBDCCC000), (1, 0x3F334000)]
)
def test_a_packed_scale_keeps_19_bits_beside_its_offset(round_mode, bits):
    scale = torch.tensor([-0.1 if bits >> 31 else 0.7])  # 0xBDCCCCCD and 0x3F333333
    packed = on_npu(torch_npu.npu_trans_quant_param, scale, torch.tensor([-3.0]), round_mode)
    assert struct.pack("q", packed) == struct.pack("Q", 1 << 46 | 509 << 37 | bits)


SCALE, ROW_SCALE = 2.0 ** -(torch.arange(16) % 3 + 7), normal(5).abs()


@pytest.mark.parametrize(
    ("dtype", "options", "formula"),
    [
        (torch.int32, {"bias": int8(16).int()}, lambda sums: sums + int8(16)),
        (torch.float16, {"bias": int8(16).int()}, lambda sums: (sums + int8(16)) * SCALE),
        (torch.bfloat16, {"bias": normal(16)}, lambda sums: sums * SCALE + normal(16)),
        (
            torch.float16,
            {"pertoken_scale": ROW_SCALE, "bias": normal(16).half()},
            lambda sums: sums * SCALE * ROW_SCALE[:, None] + normal(16),
        ),
        (
            torch.int8,
            {"offset": torch.tensor([120.0])},
            lambda sums: ((sums * SCALE).round() + 120).clamp(max=127),
        ),
    ],
)
def test_quant_matmul(dtype, options, formula):
    x, weight = int8(2, 5, 32), int8(16, 32).T
    out = on_npu(torch_npu.npu_quant_matmul, x, weight, SCALE, output_dtype=dtype, **options)

    expected = formula(x.long() @ weight.long())
    if dtype.is_floating_point:
        assert_near(out, expected, dtype)
    else:
        assert out.dtype == dtype and out.tolist() == expected.tolist()


def test_int4_lies_eight_to_an_int32_from_its_lowest_bits():
    x = torch.tensor([[2.0, 4, 6, 0, -2, -14, 14, 1]]).half()
    packed, scale = on_npu(torch_npu.npu_dynamic_quant, x, dst_type=torch.quint4x2)
    assert (packed.tolist(), scale.tolist()) == ([[0x079F0321]], [2])


@pytest.mark.parametrize("transposed", [False, True])
def test_quant_matmul_in_int4(transposed):
    def product(x, weight, scale):
        def packed(values):
            ones = values.new_ones(1)
            return torch_npu.npu_quantize(values, ones, None, torch.quint4x2, -1, False)

        weight = packed(weight.T.contiguous()).T if transposed else packed(weight)
        return torch_npu.npu_quant_matmul(packed(x), weight, scale, output_dtype=torch.half)

    x, weight = (normal(5, 32) * 4).round(), (normal(32, 16) * 4).round()
    expected = x.clamp(-8, 7) @ weight.clamp(-8, 7) * SCALE
    assert_near(on_npu(product, x, weight, SCALE), expected, torch.float16)


SIZES = [2, 0, 3]
EXPERTS = torch.tensor([0, 0, 2, 2, 2])


def by_expert(x, weights):
    return torch.einsum("mk,mkn->mn", x.double(), weights[EXPERTS].double())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("form", ["ends", "sizes", "weights", "all lists", "list of ends"])
def test_grouped_matmul(form, dtype):
    x, weights = normal(5, 8).to(dtype), normal(3, 8, 4).to(dtype)
    biases = normal(3, 4).to(torch.float32 if dtype == torch.bfloat16 else dtype)
    sizes, joined = torch.tensor(SIZES), {"split_item": 2, "group_type": 0}
    options = {
        "ends": joined | {"group_list": sizes.cumsum(0)},
        "sizes": joined | {"group_list": sizes, "group_list_type": 1},
        "weights": {"group_list": sizes.cumsum(0), "group_type": 0},
        "all lists": {"group_type": -1},
        "list of ends": {"split_item": 3, "group_list": [2, 2, 5]},
    }[form]
    xs = x.split(SIZES) if form == "all lists" else [x]
    listed = (lambda tensor: [tensor]) if form in ("ends", "sizes") else list

    outs = on_npu(torch_npu.npu_grouped_matmul, xs, listed(weights), bias=listed(biases), **options)

    assert_near(torch.cat(outs), by_expert(x, weights) + biases[EXPERTS], dtype)


def test_grouped_matmul_along_the_depth_gives_each_experts_weight_gradient():
    x, grad = normal(5, 8).half(), normal(5, 4).half()
    options = {"group_list": torch.tensor([2, 2, 5]), "split_item": 2, "group_type": 2}

    (out,) = on_npu(
        lambda x, y, **o: torch_npu.npu_grouped_matmul([x.T], [y], **o), x, grad, **options
    )

    expected = torch.einsum("me,mk,mn->ekn", F.one_hot(EXPERTS).float(), x.float(), grad.float())
    assert_near(out, expected, torch.float16)


ACTIVATIONS = {
    0: lambda y: y,
    1: F.relu,
    2: lambda y: F.gelu(y, approximate="tanh"),
    4: lambda y: y / (1 + (-1.702 * y).exp()),
    5: F.silu,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_grouped_matmul_in_int8(activation):
    x, weights, scales, biases = int8(5, 8), int8(3, 8, 4), normal(3, 4) / 500, int8(3, 4).int()
    options = {"scale": [scales], "bias": [biases], "per_token_scale": [ROW_SCALE]}
    options |= {"group_list": torch.tensor([[0, 2], [2, 3], [1, 0]]), "group_list_type": 2}
    options |= {"split_item": 3, "group_type": 0, "act_type": activation}

    (out,) = on_npu(
        torch_npu.npu_grouped_matmul, [x], [weights], output_dtype=torch.half, **options
    )

    expected = (by_expert(x, weights) + biases[EXPERTS]) * scales[EXPERTS] * ROW_SCALE[:, None]
    assert_near(out, ACTIVATIONS[activation](expected), torch.float16)


def test_grouped_matmul_with_int8_weights():
    x, weights = normal(5, 8).half(), int8(3, 8, 4)
    scales, offsets = SCALE[:12].view(3, 4).half(), int8(3, 4).half()
    options = {"antiquant_scale": [scales], "antiquant_offset": [offsets], "split_item": 2}
    options |= {"group_list": torch.tensor([2, 2, 5]), "group_type": 0}

    (out,) = on_npu(torch_npu.npu_grouped_matmul, [x], [weights], **options)

    assert_near(out, by_expert(x, (weights + offsets[:, None]) * scales[:, None]), torch.float16)
