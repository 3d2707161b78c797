"""Builds a benchmark case for each operator from its inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision
from measure import Case, Contender
from onnx import TensorProto, helper
from torch import Tensor

import ascend_ops

IOU_THRESHOLD = 0.7


def roi_case(
    operator: str,
    name: str,
    input: Tensor,
    boxes: Tensor,
    scale: float,
    *,
    bins: int = 7,
    ratio: int = 2,
    backward: bool = False,
) -> Case:
    options = {"sampling_ratio": ratio} if operator == "roi_align" else {}
    ours = partial(getattr(ascend_ops, operator), output_size=bins, spatial_scale=scale, **options)
    theirs = partial(
        getattr(torchvision.ops, operator), output_size=bins, spatial_scale=scale, **options
    )
    # torchvision wants boxes in the map's dtype, which 16 bits would round, so its users widen.
    wide = torch.promote_types(input.dtype, torch.float32)
    wide_boxes = boxes.to(wide)

    def peer(input: Tensor) -> Tensor:
        return (
            theirs(input, wide_boxes)
            if input.dtype == wide
            else theirs(input.to(wide), boxes).to(input.dtype)
        )

    tolerance = 0.0 if operator == "roi_pool" and not backward else 1e-3
    if backward:
        leaf, grad = input.detach().requires_grad_(), torch.randn_like(ours(input, boxes))
        return Case(
            f"{operator} + backward",
            name,
            lambda: torch.autograd.grad(ours(leaf, boxes), leaf, grad),
            {"torchvision": lambda: torch.autograd.grad(peer(leaf), leaf, grad)},
            tolerance=tolerance,
        )
    peers: dict[str, Contender] = {"torchvision": partial(peer, input)}
    if input.dtype == torch.float32 and input.is_contiguous():
        peers["onnxruntime"] = _onnx_roi(operator, input, boxes, scale, bins, ratio)
    return Case(operator, name, partial(ours, input, boxes), peers, tolerance=tolerance)


def var_mean_case(name: str, input: Tensor, dim: Any, yardsticks: bool = False) -> Case:
    case = Case(
        "var_mean",
        name,
        lambda: ascend_ops.var_mean(input, dim),
        {"torch": lambda: torch.var_mean(input, dim)},
        tolerance=1e-5,
    )
    if yardsticks:
        torch.compiler.reset()
        compiled = torch.compile(lambda x: torch.var_mean(x, dim), dynamic=False)
        case.yardsticks = {
            "sum": lambda: torch.sum(input, dim),
            "inductor": lambda: compiled(input),
        }
    return case


def complex_case(name: str, real: Tensor, imag: Tensor, yardsticks: bool = False) -> Case:
    ours, theirs = partial(ascend_ops.complex, real, imag), partial(torch.complex, real, imag)
    case = Case("complex", name, ours, {"torch": theirs})
    if yardsticks:
        case.yardsticks = {"copy": torch.stack([real, imag]).clone}
    return case


def nms_case(name: str, boxes: Tensor) -> Case:
    scores = _distinct_scores(boxes)
    peers: dict[str, Contender] = {
        "torchvision": lambda: torchvision.ops.nms(boxes, scores, IOU_THRESHOLD)
    }
    if boxes.dtype == torch.float32:
        run = _onnx_node(
            "NonMaxSuppression",
            [
                boxes[None],
                scores[None, None],
                torch.tensor([len(boxes)]),
                torch.tensor([IOU_THRESHOLD]),
            ],
            TensorProto.INT64,
        )
        peers["onnxruntime"] = lambda: run()[:, 2]
    return Case("nms", name, lambda: ascend_ops.nms(boxes, scores, IOU_THRESHOLD), peers)


def batched_nms_case(name: str, boxes: Tensor, categories: int) -> Case:
    # Whole coordinates survive the offsets that torchvision adds.
    args = (
        boxes.round(),
        _distinct_scores(boxes),
        torch.arange(len(boxes)) % categories,
        IOU_THRESHOLD,
    )
    theirs = partial(torchvision.ops.batched_nms, *args)
    return Case(
        "batched_nms", name, partial(ascend_ops.batched_nms, *args), {"torchvision": theirs}
    )


def _distinct_scores(boxes: Tensor) -> Tensor:
    # The peers break ties in orders of their own.
    return (torch.randperm(len(boxes)) + 1).to(boxes.dtype) / len(boxes)


def _onnx_roi(
    operator: str, input: Tensor, boxes: Tensor, scale: float, bins: int, ratio: int
) -> Contender:
    if operator == "roi_pool":
        return _onnx_node(
            "MaxRoiPool", [input, boxes], pooled_shape=[bins] * 2, spatial_scale=scale
        )
    return _onnx_node(
        "RoiAlign",
        [input, boxes[:, 1:], boxes[:, 0].long()],
        output_height=bins,
        output_width=bins,
        spatial_scale=scale,
        sampling_ratio=max(ratio, 0),
        coordinate_transformation_mode="output_half_pixel",
    )


def _onnx_node(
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
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would spin through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0]
