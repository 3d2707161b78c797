"""Runs one node in ONNX Runtime, as a peer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto, TensorProto, helper
from torch import Tensor


def onnx_node(
    kind: str, inputs: list[Tensor], result: int = TensorProto.FLOAT, **attributes: Any
) -> Callable[[], np.ndarray]:
    feed = {f"in{i}": tensor.contiguous().numpy() for i, tensor in enumerate(inputs)}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    node = helper.make_node(kind, list(feed), ["out"], **attributes)
    graph = helper.make_graph(
        [node], kind, declared, [helper.make_tensor_value_info("out", result, None)]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    session = onnx_session(model)
    return lambda: session.run(None, feed)[0]


def onnx_session(model: ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would spin through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
