"""Cast and CastLike, with ONNX's rules for the 8-bit floats."""

import math
from typing import Annotated, Literal

import torch
from torch import Tensor

from ascend_ops.onnx.dtypes import TORCH_DTYPES
from ascend_ops.onnx.signature import Constraint, Converter, Flag, NoGradTensor

Target = Annotated[int, Constraint("a dtype that torch has", lambda to: to in TORCH_DTYPES)]
RoundMode = Literal["up", "down", "nearest"]

_NO_NEGATIVE_ZERO = (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2, *_NO_NEGATIVE_ZERO)


def cast(
    x: Tensor, *, to: Target, saturate: Flag = 1, round_mode: RoundMode = "up", opset: int
) -> Tensor:
    return _convert(x, TORCH_DTYPES[to], saturate, round_mode, opset)


def cast_like(
    x: Tensor, like: NoGradTensor, *, saturate: Flag = 1, round_mode: RoundMode = "up", opset: int
) -> Tensor:
    return _convert(x, like.dtype, saturate, round_mode, opset)


def _convert(x: Tensor, dtype: torch.dtype, saturate: int, round_mode: str, opset: int) -> Tensor:
    if dtype == torch.float8_e8m0fnu:
        return _to_power_of_two(x.double(), saturate, round_mode)
    if dtype not in _FLOAT8:
        return x.to(dtype)
    x, largest = x.float(), torch.finfo(dtype).max
    if saturate:
        if opset < 24 and dtype in _NO_NEGATIVE_ZERO:
            x = x.masked_fill(x.isinf(), math.nan)
        x = x.clamp(-largest, largest)
    elif dtype == torch.float8_e4m3fn:
        # torch saturates only this dtype. 464 is half a step above its largest value.
        x = x.masked_fill(x.abs() > 464, math.nan)
    return x.to(dtype)


def _to_power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    smallest, largest, nan_bits = 2.0**-127, 2.0**127, 255
    clamped = x.abs().clamp(smallest, largest)
    fraction, exponent = torch.frexp(clamped)  # 0.5 <= fraction < 1
    bits = exponent + 126
    if round_mode != "down":
        bits = bits + (fraction > 0.5 if round_mode == "up" else fraction >= 0.75)
    invalid = x.isnan() if saturate else clamped != x.abs()
    return bits.masked_fill(invalid, nan_bits).to(torch.uint8).view(torch.float8_e8m0fnu)


CONVERTERS: dict[str, Converter] = {"Cast": cast, "CastLike": cast_like}
