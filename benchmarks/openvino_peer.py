"""Runs a graph in OpenVINO as a peer, in its fastest setup: static shapes, float32, no copies."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import openvino
import torch
from torch import Tensor


def openvino_graph(build: Callable[..., Any], inputs: Sequence[Tensor]) -> Callable[[], np.ndarray]:
    """`build` takes a node for each input, and returns the node of the result."""
    arrays = [tensor.contiguous().numpy() for tensor in inputs]
    parameters = [openvino.opset13.parameter(array.shape, array.dtype) for array in arrays]
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Model([build(*parameters).output(0)], parameters)
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]
