"""Files as users bring them: damaged, unsupported, oddly named, with external data."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from graphs.helpers import onnx_runtime, parse
from graphs.models import detector, detector_inputs
from onnx import TensorProto, helper
from torch.profiler import profile

from ascend_ops.onnx import load


def test_the_package_imports_no_optional_library():
    code = "import sys, ascend_ops; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnx", "onnxscript", "torchair", "torch.distributed.tensor"} & set(modules)


def test_one_error_lists_everything_unsupported():
    model = parse("""(float[] x, string[] words) => (float[] y) <bool on={1}> {
        a = Hardmax(x)  b = Hardmax(a)  c = custom.Thing(b)  d = Relu<slope=0.1>(c)
        e = MaxRoiPool<pooled_shape=[1,2,3]>(d, x)  f = MaxPool<kernel_shape=[2], auto_pad="X">(e)
        g = Dropout(f, "", on)  h = Cast<to=8>(g)  i = Unsqueeze<axes=[0]>(h)
        j, mean, variance = BatchNormalization<training_mode=1>(i, x, x, x, x)
        y = Constant<value_string="text">() }""")
    with pytest.raises(ValueError) as error:
        load(model)
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        "input 'words' has dtype STRING, which torch lacks",
        "node type 'Hardmax' has no converter (2 nodes)",
        "node type 'custom::Thing' has no converter",
        "Relu: attribute 'slope' is not supported",
        "MaxRoiPool: pooled_shape must be two positive integers, got [1, 2, 3]",
        "MaxPool: auto_pad must be 'NOTSET' or 'VALID' or 'SAME_UPPER' or 'SAME_LOWER', got 'X'",
        "Dropout: training_mode must be false, got 1",
        "Cast: to must be a dtype that torch has, got 8",
        "Unsqueeze: attribute 'axes' is not in opset 18",
        "BatchNormalization: training_mode must be 0, got 1",
        "BatchNormalization: output_count must be 1, as in inference mode, got 3",
        "Constant: must hold one dense tensor of numbers, got ['value_string']",
    ]


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("y = MaxRoiPool<pooled_shape=[2]>(x, x)", 13, "pooled_shape must be two positive"),
        ("y = MaxRoiPool<pooled_shape=[2,0]>(x, x)", 13, "pooled_shape must be two positive"),
        ("y = MaxRoiPool<pooled_shape=2>(x, x)", 13, "pooled_shape.* INTS, got INT"),
        ("y = MaxRoiPool<pooled_shape=[2.0,2.0]>(x, x)", 13, "pooled_shape.* INTS, got FLOATS"),
        ("y = MaxRoiPool(x, x)", 13, "pooled_shape"),
        ("y = Add<broadcast=1>(x, x)", 6, "attribute 'broadcast' is not supported"),
        ("y = BatchNormalization(x, x, x, x, x)", 6, "opset must be 7 or later, got 6"),
        ("y = Relu(x)", 999, "opset 999"),
        ("y = Relu(nowhere)", 13, "not valid ONNX.*nowhere"),
        ("z = Relu(x)", 13, "not valid ONNX.*'y'"),
        ("y = Relu(z)  z = Relu(y)", 13, "not valid ONNX"),
    ],
)
def test_invalid_graph_is_refused_at_load(node, opset, message):
    with pytest.raises(ValueError, match=message):
        load(parse(f"(float[] x) => (float[] y) {{ {node} }}", opset))


def test_users_converters_add_and_replace_types():
    model = parse("""(float[] x) => (float[] y, float[] z) {
        s = Shape(x)  a = Sin(x)  y, b = custom.Both<factor=3.0>(a, s)  z = Relu(b) }""")
    converters = {
        "Sin": torch.sin,
        "custom::Both": lambda x, shape, factor=1.0: (x * factor, x * shape.sum()),
        "Relu": lambda x: -x,
    }
    module, x = load(model, converters), torch.randn(2, 5)
    for run in (module, torch.compile(module, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(run(x), (3 * x.sin(), -7 * x.sin()))

    with pytest.raises(ValueError, match="custom::Both: attribute 'factor' is not supported"):
        load(model, converters | {"custom::Both": lambda x, shape: (x, x)})


def test_the_models_own_functions_are_inlined():
    model = parse("""(float[] x) => (float[] y) { y = custom.Twice(x) }
        <domain: "custom", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }""")
    assert load(model)(torch.tensor([2.0])).item() == 4
    assert load(model, {"custom::Twice": lambda x: x * 10})(torch.tensor([2.0])).item() == 20


def test_every_truncation_is_a_clear_error(tmp_path):
    data = parse("(float[] x) => (float[] y) <float[2] w={1,2}> { y = Add(x, w) }")
    del data.opset_import[1:]
    data, path = data.SerializeToString(), tmp_path / "model.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated"):
            load(path)


def test_external_data(tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "weights.bin"
    external = {"location": data.name, "size_threshold": 0, "convert_attribute": True}
    onnx.save(detector(13), path, save_as_external_data=True, **external)
    inputs = detector_inputs(2, 30, 40, 5)
    torch.testing.assert_close(load(str(path))(*inputs), onnx_runtime(detector(13))(*inputs))

    with pytest.raises(ValueError, match="pass the file's path"):
        load(onnx.load(path, load_external_data=False))
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cannot read the external data of tensor 'offsets'"):
        load(path)
    data.unlink()
    with pytest.raises(ValueError, match=r"cannot read the external data .*weights\.bin"):
        load(path)


def test_external_data_must_be_in_the_models_folder(tmp_path):
    (tmp_path / "outside.bin").write_bytes(bytes(8))
    (tmp_path / "model").mkdir()
    model = parse("(float[] x) => (float[] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=TensorProto.FLOAT)
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="../outside.bin")
    (tmp_path / "model" / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="cannot read the external data of tensor 'w'"):
        load(tmp_path / "model" / "m.onnx")


def test_names_stay_text():
    names = ["0", "gpu_0/conv1.w", "gpu_0.conv1/w", "a'\"\n\\b", "forward", "训练", "1/0 #{x}"]
    weights = [np.full(2, 2.0**i, np.float32) for i in range(len(names))]
    graph = helper.make_graph(
        [helper.make_node("Sum", ["in\nput", *names], ["class"], name="')\nraise SystemExit")],
        "a\ngraph",
        [helper.make_tensor_value_info("in\nput", TensorProto.FLOAT, [2])],
        [helper.make_tensor_value_info("class", TensorProto.FLOAT, [2])],
        list(map(onnx.numpy_helper.from_array, weights, names)),
    )
    module, x = load(helper.make_model(graph)), torch.zeros(2)
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    for run in (module, compiled, torch.export.export(module, (x,)).module()):
        assert run(x).tolist() == [127, 127]
    assert [module.initializer(name)[0].item() for name in names] == [1, 2, 4, 8, 16, 32, 64]


def test_loading_allocates_only_the_files_tensors():
    model = parse("""() => (float[] y, int64[] z) <int64[2] huge={1000000,1000000}> {
        y = ConstantOfShape(huge)  z = Expand(one, huge)  }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, 1), np.int64), "one"))
    with profile(profile_memory=True) as memory:
        load(model)
    assert 0 < sum(max(event.self_cpu_memory_usage, 0) for event in memory.events()) < 100


def test_a_tensor_that_claims_more_than_it_holds_is_refused():
    model = parse("(float[] x) => (float[] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", dims=[2**40], data_type=1, raw_data=bytes(4))
    with pytest.raises(ValueError, match="cannot read the data of tensor 'w'"):
        load(model)


def test_the_module_shares_nothing_with_the_proto():
    model = detector(13)
    before = model.SerializeToString()
    for weight in load(model).parameters():
        weight.data.zero_()
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ((), TypeError, r"takes the inputs \['x'\], got 0"),
        ((np.ones((2, 3)),), TypeError, "'x' must be a tensor"),
        ((torch.ones(2, 3).long(),), TypeError, "'x' must be torch.float32, got torch.int64"),
        ((torch.ones(2, 4),), ValueError, r"'x' must have shape \[None, 3\], got \[2, 4\]"),
        ((torch.ones(3),), ValueError, r"'x' must have shape \[None, 3\], got \[3\]"),
        ((torch.ones(2, 3),), ValueError, r"Squeeze: axes \[0\] must have size 1"),
    ],
)
def test_bad_call(inputs, error, message):
    module = load(parse("(float[n,3] x) => (float[] y) { y = Squeeze<axes=[0]>(x) }", 11))
    with pytest.raises(error, match=message):
        module(*inputs)


def test_bad_arguments_to_load(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "missing.onnx")
    with pytest.raises(TypeError, match="model must be a path or a ModelProto"):
        load(b"bytes")
    with pytest.raises(TypeError, match="converters must map node types to functions"):
        load(detector(13), {"Relu": 1})
