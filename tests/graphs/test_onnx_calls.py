"""A loaded module runs our operator in place of its exported nodes, if the answer is the same."""

import copy
import functools
import io

import onnx
import pytest
import torch
from graphs.helpers import (
    Call,
    export,
    onnx_runtime,
    random_boxes,
    without_notes,
)
from onnx import numpy_helper
from torch.testing import assert_close

import ascend_ops
from ascend_ops.onnx import OnnxModule, load
from ascend_ops.testing import recorded_kernels


def operators_run_by(module, *inputs):
    with recorded_kernels() as kernels:
        results = module(*inputs)
    return results, [operator.name for operator, _ in kernels]


def normalize(x, y):
    """The optimizer shares the calls' constants, and drops the copies and unused variances."""
    variance, mean = ascend_ops.var_mean(torch.cat([x.relu()]), 1, keepdim=True)
    again = ascend_ops.var_mean((x - mean) * variance, 1)[1]
    return again + ascend_ops.var_mean(y.clone(), 1)[1], variance.clone()


@functools.cache
def exported():
    names = {"input_names": ["first", "second"], "output_names": ["sum", "variance"]}
    return export(normalize, torch.randn(3, 5), torch.randn(3, 4), **names)


def samples():
    return torch.randn(4, 7), torch.randn(4, 2)


@pytest.mark.parametrize("optimize", [True, False])
def test_each_call_runs_its_operator_after_a_round_trip_through_files(optimize, tmp_path):
    model = exported() if optimize else export(normalize, *samples(), optimize=False)
    path = tmp_path / "a.onnx"
    onnx.save(copy.deepcopy(model), path, save_as_external_data=True, size_threshold=0)
    torch.save(load(path), pickle := io.BytesIO())
    with torch.serialization.safe_globals([OnnxModule]):
        module = torch.load(io.BytesIO(pickle.getvalue()), weights_only=True)
    inputs = samples()
    results, operators = operators_run_by(module, *inputs)
    assert operators == ["var_mean"] * 3
    assert_close(results, onnx_runtime(exported())(*inputs))


def _change_a_node(model):
    next(node for node in model.graph.node if node.op_type == "Max").op_type = "Min"


def _swap_two_inputs(model):
    next(node for node in model.graph.node if node.op_type == "Div").input.reverse()


def _change_the_correction(model):
    for tensor in model.graph.initializer:
        if (value := numpy_helper.to_array(tensor)).dtype == "float64" and value == 1:
            tensor.CopyFrom(numpy_helper.from_array(value - 0.5, tensor.name))


def _change_the_note(model):
    (entry,) = (entry for entry in model.metadata_props if entry.key == "ascend_ops.calls")
    assert "[1], 1.0, true" in entry.value
    entry.value = entry.value.replace("[1], 1.0, true", "[1], 0.0, true")


@pytest.mark.parametrize(
    "edit", [_change_a_node, _swap_two_inputs, _change_the_correction, _change_the_note]
)
def test_an_edited_call_runs_its_nodes_and_the_others_stay(edit):
    edit(model := copy.deepcopy(exported()))
    inputs = samples()
    results, operators = operators_run_by(load(model), *inputs)
    assert operators == ["var_mean"] * 2
    assert_close(results, onnx_runtime(model)(*inputs), equal_nan=True)


@pytest.mark.parametrize("text", ["", "x", "x [1", "x {}", 'x ["a", [], [[9, 1, []]], [["b", 0]]]'])
def test_a_damaged_note_is_ignored(text):
    model, inputs = copy.deepcopy(exported()), samples()
    onnx.helper.set_model_props(model, {"ascend_ops.calls": text})
    results, operators = operators_run_by(load(model), *inputs)
    assert not operators
    assert_close(results, onnx_runtime(model)(*inputs))


def test_gradients_other_dtypes_and_a_users_converters_take_the_nodes():
    module, (x, y) = load(exported()), samples()
    plain = load(without_notes(exported()))
    x.requires_grad_()
    results, operators = operators_run_by(module, x, y)
    assert operators == ["var_mean"]  # of y
    assert_close(*(torch.autograd.grad(each[0].sum(), x) for each in (results, plain(x, y))))

    wide = x.detach().double(), y.double()
    results, operators = operators_run_by(module, *wide)
    assert "var_mean" not in operators[1:]  # only the nodes' float32 result can reach a call
    assert_close(results, plain(*wide), rtol=0, atol=0)

    assert not operators_run_by(load(exported(), {"Div": torch.div}), x.detach(), y)[1]


def test_a_module_with_calls_compiles_to_one_graph():
    compiled = torch.compile(load(exported()), backend="eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for inputs in samples(), (torch.randn(5, 3), torch.randn(5, 6)):
            assert_close(compiled(*inputs), onnx_runtime(exported())(*inputs))


def test_calls_that_share_nodes_after_a_layer_keep_their_constants_out_of_training():
    def pool(x, boxes):
        maps = model.conv(x)
        return [ascend_ops.roi_align_rotated(maps, boxes, bins, 1.0, 2) for bins in (2, 3)]

    model = Call(pool)
    model.conv = torch.nn.Conv2d(3, 4, 1)
    x, boxes = torch.randn(2, 3, 9, 8), torch.cat([random_boxes(5, 2, 8), torch.rand(5, 1)], 1)
    file = export(model, x, boxes, dynamic=False)
    module = load(file)
    assert len(list(module.parameters())) == 2
    with torch.no_grad():
        for image in 1, 2:  # 2 is out of range, which the operator refuses and the nodes make NaN
            boxes[0, 0] = image
            results, operators = operators_run_by(module, x, boxes)
            assert operators == ["roi_align_rotated"] * 2
            assert results[0][0].isnan().all() == (image == 2)
            assert_close(results, onnx_runtime(file)(x, boxes), equal_nan=True)
