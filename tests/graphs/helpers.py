"""Shared by the graph tests."""

import copy

import onnx
import onnxruntime
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

import ascend_ops


class Call(torch.nn.Module):
    """A function as a module, for the exporters."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *inputs):
        return self.function(*inputs)


def as_tuple(results):
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def parse(graph, opset=18):
    """A model from ONNX's text syntax, less the header. `float[]` is a tensor of unknown rank."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "custom" : 1]>'
    return onnx.parser.parse_model(f"{header} graph {graph}")


def onnx_runtime(model):
    """A ModelProto as a function from tensors to a tuple of tensors."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in session.get_inputs()]

    def run(*inputs):
        feed = {name: x.detach().numpy() for name, x in zip(names, inputs, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, feed)))

    return run


def export(function, *inputs, opset=18, dynamic=True, runtime=None, **options):
    """With `dynamic`, every size that the function does not fix stays so."""
    sizes = tuple(dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in inputs)
    program = torch.onnx.export(
        function if isinstance(function, torch.nn.Module) else Call(function),
        inputs,
        dynamo=True,
        dynamic_shapes=(sizes,) if dynamic else None,
        opset_version=opset,
        custom_translation_table=ascend_ops.onnx.translations(runtime),
        verbose=False,
        **options,
    )
    model = program.model_proto
    onnx.checker.check_model(model, full_check=True)
    assert program.model.opset_imports[""] == opset
    assert {node.domain for node in model.graph.node} == {""}
    return model


def check(model, *inputs, **tolerance):
    expected = onnx_runtime(model)(*inputs)
    torch.testing.assert_close(
        as_tuple(ascend_ops.onnx.load(model)(*inputs)), expected, **tolerance
    )


def check_one_compiled_graph(model, samples, backend="aot_eager", **tolerance):
    """Returns the graph, having compared it with ONNX Runtime on every sample."""
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(
        ascend_ops.onnx.load(model), backend=counter, fullgraph=True, dynamic=True
    )
    for inputs in samples:
        check(model, *inputs, **tolerance)
        expected = onnx_runtime(model)(*inputs)
        torch.testing.assert_close(as_tuple(compiled(*inputs)), expected, **tolerance)
    assert counter.frame_count == 1
    return counter.graphs[0].graph


def without_notes(model):
    """A copy whose loaded module runs every node, and no operator in the place of some."""
    plain = copy.deepcopy(model)
    del plain.metadata_props[:]
    return plain


def loaded_modules(model):
    files = [model, without_notes(model)] if model.metadata_props else [model]
    return list(map(ascend_ops.onnx.load, files))


def check_both_ways(function, model, samples, **tolerance):
    for run in (onnx_runtime(model), *loaded_modules(model)):
        for inputs in samples:
            torch.testing.assert_close(
                as_tuple(run(*inputs)), as_tuple(function(*inputs)), equal_nan=True, **tolerance
            )


class Results(TorchDispatchMode):
    """Collects whatever the operators return."""

    def __init__(self):
        super().__init__()
        self.values = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is not torch.ops.aten.promote_types.default:
            self.values += as_tuple(result)
        return result


def assert_shapes_stay_on_host(model, *inputs):
    module = ascend_ops.onnx.load(model)
    with torch.no_grad(), Results() as seen:
        module(*inputs)
    # A shape held in a tensor would be a short integer tensor, and reading one would give a number.
    assert all(torch.is_tensor(value) for value in seen.values)
    assert not [v for v in seen.values if v.dtype in (torch.int32, torch.int64) and v.dim() <= 2]


def random_corners(count, size):
    """[count, 4] boxes that start within `size` and may run past it."""
    start = torch.rand(count, 2) * size
    return torch.cat([start, start + torch.rand(count, 2) * size / 2], dim=1)


def random_boxes(count, images, size):
    return torch.cat([torch.randint(images, (count, 1)), random_corners(count, size)], dim=1)
