"""The node tests and whole models that the onnx package ships, run through the importer."""

import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
import torch
from onnx import TensorProto
from onnx.backend.test.loader import load_model_tests

import ascend_ops.onnx
from ascend_builder import cached
from ascend_ops.onnx.definitions import WIDEN, is_defined
from ascend_ops.onnx.nodes import CONVERTERS

# torch has no tensor of these that it can convert or compute with.
MISSING_DTYPES = {"STRING", "INT4", "UINT4", "INT2", "UINT2", "FLOAT4E2M1"}
MISSING_DTYPES |= {"FLOAT6E2M3", "FLOAT6E3M2"}
SUPPORTED = {"Constant", "If", *CONVERTERS} - {WIDEN}
# Their definitions need loops, quantization or random numbers.
OUT_OF_SCOPE = {"Bernoulli", "DynamicQuantizeLinear", "LinearAttention", "LogCumSumExp"}
OUT_OF_SCOPE |= {"SequenceMap"}


def is_covered(model):
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 1)
    return all(node.op_type in SUPPORTED or is_defined(node, opset) for node in model.graph.node)


def generate_cases(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow on purpose as they are generated
        cases = load_model_tests(kind="node")
    # The expanded ones are other types, spelled in ours.
    cases = [case for case in cases if "_expanded" not in case.name]
    (folder / "cases").write_bytes(pickle.dumps(cases))


# onnx takes ten seconds to compute them, and every worker of every run collects this file.
FOLDER = cached("onnx-cases", (onnx.__version__, np.__version__), generate_cases)
CASES = [case for case in pickle.loads((FOLDER / "cases").read_bytes()) if is_covered(case.model)]


def exclusion(case):
    """What the error must mention, if the case is one that the importer refuses."""
    for value in (*case.model.graph.input, *case.model.graph.output):
        if TensorProto.DataType.Name(value.type.tensor_type.elem_type) in MISSING_DTYPES:
            return "torch (lacks|has)"
    if kinds := OUT_OF_SCOPE & {node.op_type for node in case.model.graph.node}:
        return repr(kinds.pop())
    return "training_mode" if "training" in case.name else None


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)


def torch_dtype(array):
    return getattr(torch, array.dtype.name)


def as_tensor(value):
    if isinstance(value, list):
        return list(map(as_tensor, value))
    array = as_array(value)
    if array.size == 0:
        return torch.empty(array.shape, dtype=torch_dtype(array))
    data = bytearray(array.tobytes())
    return torch.frombuffer(data, dtype=torch_dtype(array)).reshape(array.shape)


def run_case(case, model):
    for inputs, outputs in case.data_sets:
        results = ascend_ops.onnx.load(model)(*map(as_tensor, inputs[: len(model.graph.input)]))
        results = results if isinstance(results, tuple) else (results,)
        for result, expected in zip(results, map(as_tensor, outputs), strict=True):
            compare(result, expected, case)


def compare(result, expected, case):
    if isinstance(expected, list):
        for pair in zip(result, expected, strict=True):
            compare(*pair, case)
        return
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.is_floating_point():
        rtol = 2**-7 if expected.dtype == torch.bfloat16 else case.rtol
        if "attention" in case.name and expected.element_size() == 2:
            rtol = 2 * torch.finfo(expected.dtype).eps  # NumPy rounded each step of the softmax
        torch.testing.assert_close(
            result.double(), expected.double(), rtol=rtol, atol=case.atol, equal_nan=True
        )
    else:
        assert result.tolist() == expected.tolist()


@pytest.mark.parametrize("case", [c for c in CASES if not exclusion(c)], ids=lambda c: c.name)
def test_node(case):
    run_case(case, case.model)

    # Again with all inputs but the first as initializers, the way that real models hold settings.
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, data in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(data), value.name))
    del model.graph.input[1:]
    run_case(case, model)


@pytest.mark.parametrize("case", [c for c in CASES if exclusion(c)], ids=lambda c: c.name)
def test_excluded_node_is_refused(case):
    with pytest.raises(ValueError, match=exclusion(case)):
        run_case(case, case.model)


UNTESTED_BY_ONNX = {"ConcatFromSequence", "MaxRoiPool", "Optional"}
UNTESTED_BY_ONNX |= {"SequenceAt", "SequenceConstruct"}


def test_every_type_has_node_tests():
    tested = {node.op_type for c in CASES if not exclusion(c) for node in c.model.graph.node}
    assert SUPPORTED - tested == UNTESTED_BY_ONNX


def test_the_manual_lists_exactly_the_supported_types():
    manual = (Path(__file__).parents[2] / "docs" / "onnx-import.md").read_text()
    table = re.search(r"\| Group \| Types \|.*?\n\n", manual, re.S).group()
    assert set(re.findall(r"`(\w+)`", table)) == SUPPORTED


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inception_v1", "shufflenet", "squeezenet"])
def test_opset_9_model_with_initializers_among_its_inputs(name):
    folder = Path(onnx.backend.test.__file__).parent / "data" / "light"
    image = torch.arange(3 * 224 * 224).reshape(1, 3, 224, 224) / (3 * 224 * 224)

    result = ascend_ops.onnx.load(folder / f"light_{name}.onnx")(image)

    expected = as_tensor(onnx.load_tensor(folder / f"light_{name}_output_0.pb"))
    torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-7)
