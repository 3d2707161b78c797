"""DeformConv, written and loaded. `test_onnx_opsets.py` exports the row's examples."""

import math

import pytest
import torch
from graphs.helpers import Call, check, check_both_ways, export, parse

import ascend_ops


def test_a_layer_keeps_our_answer_at_other_sizes_and_for_bad_offsets():
    model = Call(lambda *inputs: model.layer(*inputs))
    model.layer = ascend_ops.DeformConv2d(4, 6, 3, padding=1, groups=2)
    samples = [
        (torch.randn(n, 4, *plane), torch.randn(n, 36, *plane), torch.rand(n, 18, *plane))
        for n, *plane in [(2, 5, 7), (3, 8, 6)]
    ]
    exported = export(model, *samples[0], opset=20)
    assert [node.op_type for node in exported.graph.node].count("DeformConv") == 1
    samples[1][1][0, 0, 0, :5] = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -1e10])
    check_both_ways(model, exported, samples)


@pytest.mark.parametrize("opset", [16, 18])
def test_an_opset_without_the_node_is_refused(opset):
    inputs = torch.randn(1, 1, 3, 3), torch.randn(1, 2, 3, 3), torch.randn(1, 1, 1, 1)
    with pytest.raises(torch.onnx.OnnxExporterError, match="opset_version must be at least 19"):
        export(ascend_ops.deform_conv2d, *inputs, opset=opset)


def node(attributes):
    graph = "(float[] x, float[] w, float[] offset) => (float[] y)"
    return parse(f"{graph} {{ y = DeformConv<{attributes}>(x, w, offset) }}", opset=19)


def test_uneven_pads_are_loaded():
    inputs = torch.randn(2, 4, 6, 7), torch.randn(6, 2, 3, 2), torch.randn(2, 24, 3, 8)
    check(
        node("pads=[0, 2, 1, 1], strides=[2, 1], dilations=[1, 2], group=2, offset_group=2"),
        *inputs,
    )


def test_attributes_that_contradict_the_shapes_are_refused():
    loaded = ascend_ops.onnx.load(node("group=1"))
    with pytest.raises(ValueError, match=r"DeformConv: .*group 1 .*got \[1, 4, 3, 3\]"):
        loaded(torch.randn(1, 4, 3, 3), torch.randn(2, 2, 1, 1), torch.randn(1, 2, 3, 3))
