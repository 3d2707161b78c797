"""Shared by the graph tests."""

import onnx
import onnxruntime
import torch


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


def random_corners(count, size):
    """[count, 4] boxes that start within `size` and may run past it."""
    start = torch.rand(count, 2) * size
    return torch.cat([start, start + torch.rand(count, 2) * size / 2], dim=1)


def random_boxes(count, images, size):
    return torch.cat([torch.randint(images, (count, 1)), random_corners(count, size)], dim=1)
