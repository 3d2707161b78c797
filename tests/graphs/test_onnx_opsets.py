"""Every operator of the table, exported at the opsets that the manual gives."""

import re
import subprocess
import sys

import onnx
import pytest
import torch
from graphs.helpers import (
    Call,
    as_tuple,
    check_both_ways,
    export,
    loaded_modules,
    onnx_runtime,
    random_boxes,
    random_corners,
)
from support.documentation import ROOT

import ascend_ops
from ascend_ops.testing import TABLE, recorded_kernels, verify_outputs

ROWS = [row for row in TABLE if "onnx" not in row.refuses]
AFTER_SELECTION = ["Add", "Mul", "ReduceSum", "ScatterElements"]
MANUAL = (ROOT / "docs" / "onnx-export.md").read_text()


def lowest_opset(row, dynamic):
    line = re.search(rf"^\|[^|]*`{row.name}`[^|]*\| \D*(\d+)[^|]*\| \D*(\d+)", MANUAL, re.M)
    assert line, f"docs/onnx-export.md must give the opsets of {row.name}"
    return int(line[2 if dynamic else 1])


def unsized(model):
    """The types of the nodes that have an input whose shape ONNX cannot tell."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    types = {v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)}
    static = {"", *(tensor.name for tensor in graph.initializer)} | {
        name
        for name, known in types.items()
        if known.HasField("shape") and all(dim.HasField("dim_value") for dim in known.shape.dim)
    }
    return [node.op_type for node in graph.node if not static.issuperset(node.input)]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_the_lowest_opset_gives_the_oracles_answer(row, dynamic):
    for call in list(row.examples())[: 1 if dynamic else None]:
        opset = lowest_opset(row, dynamic)
        model = export(row.module(call), *call.tensors, opset=opset, dynamic=dynamic)
        modules = loaded_modules(model)
        if not row.view:
            with recorded_kernels() as kernels:
                modules[0](*call.tensors)
            assert row.name in [name for operator, _ in kernels for name in operator.known_as]
        for run in (onnx_runtime(model), *modules):
            outputs = as_tuple(run(*call.tensors))
            pairs = zip(outputs, row.run(call), strict=True)
            outputs = [torch.view_as_complex(y) if like.is_complex() else y for y, like in pairs]
            verify_outputs(row, call, outputs)
        if not dynamic:
            selects = any(node.op_type == "NonMaxSuppression" for node in model.graph.node)
            assert unsized(model) == (AFTER_SELECTION if selects else [])


@pytest.mark.parametrize("row", [row for row in ROWS if row.name != "unsqueeze"], ids=str)
def test_an_opset_out_of_reach_is_an_error(row, tmp_path):
    """unsqueeze's one node converts to every opset."""
    call, opset = next(iter(row.examples())), lowest_opset(row, dynamic=False) - 1
    message = f"opset_version must be at least {opset + 1}, got {opset}"
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"{message}|to opset_version {opset}"):
        export(row.module(call), *call.tensors, opset=opset, dynamic=False, f=tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_an_export_without_our_table_is_left_as_torch_has_it():
    ascend_ops.onnx.translations()
    model, x = Call(lambda x: x + 1), torch.ones(4)  # no Constant converts to opset 11
    with pytest.raises(torch.onnx.OnnxExporterError, match="would have opset 18"):
        export(model, x, opset=11, dynamic=False)
    program = torch.onnx.export(model, (x,), opset_version=11, verbose=False)
    assert program.model.opset_imports[""] == 18


def test_roi_pool_after_a_layer_at_opset_11_with_dynamic_sizes():
    model = Call(lambda x, boxes: ascend_ops.roi_pool(model.conv(x), boxes, (2, 3), 0.5))
    model.conv = torch.nn.Conv2d(3, 4, 1)
    samples = [(torch.randn(n, 3, n + 5, 9), random_boxes(k, n, 16)) for n, k in [(2, 5), (4, 0)]]
    samples.append((torch.randn(3, 3, 4, 6), random_boxes(20, 3, 12)))
    check_both_ways(model, export(model, *samples[0], opset=11), samples)


def test_layers_after_padded_nms_stay_static():
    def function(x, boxes, scores, categories):
        kept, count = ascend_ops.padded_nms(boxes, scores, 0.3, 12, categories)
        return ascend_ops.roi_pool(x, [boxes[kept]], 2), count

    x, boxes, scores = torch.randn(1, 3, 9, 8), random_corners(30, 8), torch.rand(30)
    samples = [(x, boxes, scores, torch.arange(30) % n) for n in (3, 30)]
    samples.append((x, boxes[:1].repeat(30, 1), scores, torch.arange(30) % 2))
    model = export(function, *samples[0], dynamic=False)
    assert unsized(model) == AFTER_SELECTION
    check_both_ways(function, model, samples, rtol=0, atol=0)


def test_more_categories_than_a_static_graph_holds_are_an_error():
    def function(boxes, scores, categories):
        return ascend_ops.batched_nms(boxes, scores, categories, 0.3, max_output=50)

    boxes, scores, places = random_corners(5000, 300), torch.rand(5000), torch.arange(5000)
    run, most = onnx_runtime(export(function, boxes, scores, places, dynamic=False)), 2**24 // 5000
    assert torch.equal(*run(boxes, scores, places % most), function(boxes, scores, places % most))
    with pytest.raises(Exception, match="batched_nms: too many categories"):
        run(boxes, scores, places % (most + 1))


def test_exporting_does_not_import_the_importer():
    code = "import sys, ascend_ops; ascend_ops.onnx.translations(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    parts = {name.split(".")[2] for name in modules if name.startswith("ascend_ops.onnx.")}
    assert parts == {"calls", "export", "recurrence", "suppression"}
