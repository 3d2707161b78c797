"""Dense layers, normalization and dropout, all in inference mode."""

from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.onnx.host import as_number
from ascend_ops.onnx.nodes.axes import wrap
from ascend_ops.onnx.signature import Converter, Fixed, Flag, Must, Number, Setting

# Before opset 7, a node without is_test=1 is in training mode.
InferenceOpset = Annotated[int, Must("7 or later", lambda opset: opset >= 7)]


def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    product = (a.mT if transA and a.dim() > 1 else a) @ (b.mT if transB else b)
    result = product if alpha == 1 else alpha * product
    if c is not None and beta != 0:
        result = result + (c if beta == 1 else beta * c)
    return result.to(product.dtype)


def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    if opset >= 13:
        return x.softmax(-1 if axis is None else axis)
    # Before opset 13, the axis and all that follow it are normalized together.
    axis = wrap("Softmax", 1 if axis is None else axis, x.dim())
    return x.flatten(axis).softmax(axis).reshape(x.shape)


def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Fixed,
    variance: Fixed,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Flag = 1,
    training_mode: Literal[0] = 0,
    opset: InferenceOpset,
    output_count: Annotated[int, Must("1, as in inference mode", lambda count: count == 1)],
) -> Tensor:
    """``momentum`` only matters in training mode."""
    # With spatial=0, as with a 1-D input, every position is a channel of its own.
    rows = x if spatial and x.dim() > 1 else x.unsqueeze(-1).flatten(1)
    dtype = torch.promote_types(x.dtype, torch.float32)
    scale, bias, mean, variance = (t.flatten().to(dtype) for t in (scale, bias, mean, variance))
    result = torch.batch_norm(rows, scale, bias, mean, variance, False, 0.0, epsilon, True)
    return result.reshape(x.shape)


def lrn(
    x: Tensor,
    *,
    size: Annotated[int, Must("positive", lambda size: size > 0)],
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    """Not torch's local_response_norm, which centres a window of even size the other way."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = F.pad(wide.square(), [0, 0] * (x.dim() - 2) + [(size - 1) // 2, size // 2])
    total = squares.narrow(1, 0, x.shape[1])
    for offset in range(1, size):
        total = total + squares.narrow(1, offset, x.shape[1])
    return (wide / (bias + alpha / size * total) ** beta).to(x.dtype)


def dropout(
    x: Tensor,
    ratio: Number = None,
    training_mode: Annotated[Any, Setting(as_number), Must("false", lambda on: not on)] = False,
    *,
    seed: int = 0,
    opset: InferenceOpset,
    output_count: int,
) -> Tensor | tuple[Tensor, Tensor]:
    """``ratio`` and ``seed`` only matter in training mode."""
    if training_mode:
        raise ValueError("Dropout: training_mode must be false, got true")
    if output_count == 1:
        return x
    return x, torch.ones_like(x, dtype=torch.bool if opset >= 10 else x.dtype)


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": batch_normalization,
    "Dropout": dropout,
    "Gemm": gemm,
    "LRN": lrn,
    "MatMul": mat_mul,
    "Softmax": softmax,
}
