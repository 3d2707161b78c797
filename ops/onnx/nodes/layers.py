"""Dense layers, normalization and dropout, all in inference mode."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.onnx.host import as_number
from ascend_ops.onnx.nodes.axes import normalize_axis
from ascend_ops.onnx.nodes.precision import as_real, widen
from ascend_ops.onnx.nodes.reductions import scaled_norm
from ascend_ops.onnx.nodes.unsigned import from_signed, to_signed
from ascend_ops.onnx.signature import Constraint, Converter, Flag, HostInput, NoGradTensor, Number

# Before opset 7, a node without is_test=1 is in training mode.
InferenceOpset = Annotated[int, Constraint("7 or later", lambda opset: opset >= 7)]


def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    return from_signed(to_signed(a) @ to_signed(b), a.dtype)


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
    left, right = to_signed(a.mT if transA and a.dim() > 1 else a), to_signed(b.mT if transB else b)
    if alpha != 1:  # a 16-bit product may overflow before it is scaled
        left, right = widen(left), widen(right)
    product = left @ right
    result = _times(alpha, product)
    if c is not None and beta != 0:
        result = result + _times(beta, to_signed(c))
    return result.to(product.dtype if alpha == 1 and a.is_floating_point() else a.dtype)


def _times(factor: float, x: Tensor) -> Tensor:
    """Returns `factor * x`. torch alone would multiply an integer by a float in float32."""
    if factor == 1:
        return x
    if not x.is_floating_point() and factor % 1 == 0 and abs(factor) < 2**31:
        return x * int(factor)
    return as_real(x) * factor


def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *inputs).to(inputs[0].dtype)


def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _along_axis(torch.softmax, x, axis, opset)


def log_softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _along_axis(_log_softmax, x, axis, opset)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """Computes log-softmax. torch's version rounds -1e-8 to 0, which fails ONNX's tests."""
    wide = widen(x)
    largest, position = wide.max(axis, keepdim=True)
    shifted = wide - largest
    others = shifted.exp().scatter(axis, position, 0).sum(axis, keepdim=True)
    return (shifted - others.log1p()).to(x.dtype)


def _along_axis(function: Callable[..., Tensor], x: Tensor, axis: int | None, opset: int) -> Tensor:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    # Before opset 13, the axis and all that follow it are normalized together.
    axis = normalize_axis("Softmax", 1 if axis is None else axis, x.dim())
    return function(x.flatten(axis), axis).reshape(x.shape)


def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: NoGradTensor,
    variance: NoGradTensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Flag = 1,
    training_mode: Literal[0] = 0,
    opset: InferenceOpset,
    output_count: Annotated[int, Constraint("1, as in inference mode", lambda count: count == 1)],
) -> Tensor:
    """``momentum`` only matters in training mode."""
    # With spatial=0, as with a 1-D input, every position is a channel of its own.
    rows = x if spatial and x.dim() > 1 else x.unsqueeze(-1).flatten(1)
    dtype = torch.promote_types(x.dtype, torch.float32)
    scale, bias, mean, variance = (t.flatten().to(dtype) for t in (scale, bias, mean, variance))
    result = torch.batch_norm(rows, scale, bias, mean, variance, False, 0.0, epsilon, True)
    return result.reshape(x.shape)


def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return torch.group_norm(x, x.shape[1], scale, bias, epsilon)


def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    output_count: int,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Avoids ONNX's definition, whose E[x²] - E[x]² loses all precision far from zero."""
    sizes = x.shape[normalize_axis("LayerNormalization", axis, x.dim()) :]
    if output_count == 1 and scale.dim() == 1 == len(sizes) and (bias is None or bias.dim() == 1):
        shift = None if bias is None else bias.expand(sizes)
        return F.layer_norm(x, sizes, scale.expand(sizes), shift, epsilon)
    wide = widen(x)
    normal, mean, inverse_deviation = torch.native_layer_norm(wide, sizes, None, None, epsilon)
    result = normal.to(x.dtype) * scale
    return result if bias is None else result + bias, mean.float(), inverse_deviation.float()


def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    wide = widen(x)
    norm, unit = scaled_norm(wide, [normalize_axis("LpNormalization", axis, x.dim())], p)
    return (wide / unit / norm.masked_fill(norm == 0, 1)).to(x.dtype)


def lrn(
    x: Tensor,
    *,
    size: Annotated[int, Constraint("positive", lambda size: size > 0)],
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    """Computes LRN. torch's local_response_norm centres a window of even size the other way."""
    wide = widen(x)
    squares = F.pad(wide.square(), [0, 0] * (x.dim() - 2) + [(size - 1) // 2, size // 2])
    total = squares.narrow(1, 0, x.shape[1])
    for offset in range(1, size):
        total = total + squares.narrow(1, offset, x.shape[1])
    return (wide / (bias + alpha / size * total) ** beta).to(x.dtype)


def dropout(
    x: Tensor,
    ratio: Number = None,
    training_mode: Annotated[
        Any, HostInput(as_number), Constraint("false", lambda on: not on)
    ] = False,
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
    "Einsum": einsum,
    "Gemm": gemm,
    "InstanceNormalization": instance_normalization,
    "LRN": lrn,
    "LayerNormalization": layer_normalization,
    "LogSoftmax": log_softmax,
    "LpNormalization": lp_normalization,
    "MatMul": mat_mul,
    "Softmax": softmax,
}
