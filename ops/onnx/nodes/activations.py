"""Activations whose ONNX definitions lose precision near 0 or in a tail, or give NaN gradients."""

import math
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.onnx.nodes.precision import widen
from ascend_ops.onnx.signature import Constraint, Converter


def _exponential_linear(x: Tensor, alpha: float, width: float, gain: float) -> Tensor:
    wide = widen(x)
    # Clamped, because an overflow on the side that is not taken would make the gradient NaN.
    negative = alpha * (wide.clamp(max=0) / width).expm1()
    return (gain * torch.where(wide < 0, negative, wide)).to(x.dtype)


def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _exponential_linear(x, alpha, 1.0, 1.0)


def selu(
    x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875
) -> Tensor:
    return _exponential_linear(x, alpha, 1.0, gamma)


def celu(
    x: Tensor, *, alpha: Annotated[float, Constraint("other than 0", lambda a: a != 0)] = 1.0
) -> Tensor:
    return _exponential_linear(x, alpha, alpha, 1.0)


def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """Computes GELU.

    torch's version cancels to 0 in the negative tail, and torch_npu approximates it.
    """
    wide = widen(x)
    if approximate == "none":
        probability = 0.5 * torch.erfc(wide * -math.sqrt(0.5))
    else:
        near = wide.clamp(-30, 30)  # past this the sigmoid is 0 or 1, and the cube may overflow
        probability = torch.sigmoid(math.sqrt(8 / math.pi) * (near + 0.044715 * near**3))
    return (wide * probability).to(x.dtype)


def softplus(x: Tensor) -> Tensor:
    return F.softplus(x, threshold=40)  # torch's default of 20 is too low for float64


CONVERTERS: dict[str, Converter] = {
    "Celu": celu,
    "Elu": elu,
    "Gelu": gelu,
    "Selu": selu,
    "Softplus": softplus,
}
