"""Nodes that work on each element."""

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.onnx.nodes.precision import widen
from ascend_ops.onnx.nodes.unsigned import (
    divide_uint64,
    from_signed,
    from_sortable,
    to_signed,
    to_sortable,
)
from ascend_ops.onnx.signature import Converter, Flag, NoGradTensor, OptionalNoGradTensor

Binary = Callable[[Tensor, Tensor], Tensor]


def _unary(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x)


def _arithmetic(function: Binary, *inputs: Tensor) -> Tensor:
    if len(inputs) == 2 and inputs[0].is_floating_point():  # the common case
        return function(*inputs)
    return from_signed(reduce(function, [to_signed(x) for x in inputs]), inputs[0].dtype)


def _extreme(function: Binary, *inputs: Tensor) -> Tensor:
    if len(inputs) == 2 and inputs[0].is_floating_point():
        return function(*inputs)
    return from_sortable(reduce(function, [to_sortable(x) for x in inputs]), inputs[0].dtype)


def _comparison(function: Binary, a: NoGradTensor, b: NoGradTensor) -> Tensor:
    return function(to_sortable(a), to_sortable(b))


def div(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return a / b
    if a.dtype == torch.uint64:
        return divide_uint64(a, b)
    return from_signed(torch.div(to_signed(a), to_signed(b), rounding_mode="trunc"), a.dtype)


def mod(a: Tensor, b: Tensor, *, fmod: Flag = 0) -> Tensor:
    if a.dtype == torch.uint64:
        return from_signed(to_signed(a) - to_signed(divide_uint64(a, b)) * to_signed(b), a.dtype)
    if a.is_floating_point() and not fmod:
        result = torch.remainder(a, b)
        return result.where(result != 0, b.sign() * 0)  # a zero has the sign of b too
    return _arithmetic(torch.fmod if fmod else torch.remainder, a, b)


def sum_(*inputs: Tensor) -> Tensor:
    if len(inputs) <= 2:
        return reduce(torch.add, inputs)
    return reduce(torch.add, map(widen, inputs)).to(inputs[0].dtype)


def mean(*inputs: Tensor) -> Tensor:
    # Dividing the terms by a power of two changes no rounding, and their sum cannot overflow.
    unit = 2 ** (len(inputs) - 1).bit_length()
    terms = [widen(x) for x in inputs]
    plain = reduce(torch.add, terms) / len(inputs)
    scaled = reduce(torch.add, [term / unit for term in terms]) / (len(inputs) / unit)
    return plain.where(plain.isfinite(), scaled).to(inputs[0].dtype)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """Computes Pow, whose inputs may differ in dtype.

    torch alone would round an integer to float32, or a scalar to 16 bits.
    """
    if not base.is_floating_point():
        return _integer_power(base, exponent).to(base.dtype)
    if exponent.dtype == base.dtype:
        return torch.pow(base, exponent)
    wide = base.double() if exponent.dtype == torch.float64 else widen(base)
    real = exponent.to(wide.dtype)
    result = torch.pow(wide, real)
    if not exponent.is_floating_point() and exponent.element_size() > 2:
        rounded_to_even = (exponent.long() % 2 != 0) & (real % 2 == 0)
        result = torch.where(rounded_to_even & (wide < 0), -result, result)
    return result.to(base.dtype)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    if not exponent.is_floating_point():
        return torch.pow(base.long(), exponent.long())
    real = exponent.double()
    is_whole = (real == real.floor()) & (real >= 0) & (real < 2.0**63)
    exact = torch.pow(base.long(), real.where(is_whole, 0).long())  # exact even above 2^53
    return exact.where(is_whole, torch.pow(base.double(), real).long())


def sign(x: Tensor) -> Tensor:
    if x.is_floating_point():
        return x.where(x.isnan(), x.sign())  # torch gives 0 for NaN
    return x.sign() if x.dtype.is_signed else (to_signed(x) != 0).to(x.dtype)


def abs_(x: Tensor) -> Tensor:
    return x.abs() if x.dtype.is_signed else x.clone()


def erf(x: Tensor) -> Tensor:
    return x.erf() if x.is_floating_point() else x.double().erf().to(x.dtype)


def clip(x: Tensor, min: OptionalNoGradTensor = None, max: OptionalNoGradTensor = None) -> Tensor:
    """Computes Clip. Before opset 11 the limits are floats, which may not fit in 16 bits."""
    if min is None and max is None:
        return x
    if isinstance(min, float) or isinstance(max, float):
        return torch.clamp(widen(x), min, max).to(x.dtype)
    low, high = (limit if limit is None else to_sortable(limit) for limit in (min, max))
    return from_sortable(torch.clamp(to_sortable(x), low, high), x.dtype)


def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


def is_inf(x: NoGradTensor, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    return (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)


def where(condition: NoGradTensor, a: Tensor, b: Tensor) -> Tensor:
    return from_signed(torch.where(condition, to_signed(a), to_signed(b)), a.dtype)


_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": abs_,
    "Acos": torch.acos,
    "Acosh": torch.acosh,
    "Asin": torch.asin,
    "Asinh": torch.asinh,
    "Atan": torch.atan,
    "Atanh": torch.atanh,
    "Ceil": torch.ceil,
    "Cos": torch.cos,
    "Cosh": torch.cosh,
    "Erf": erf,
    "Exp": torch.exp,
    "Expm1": torch.expm1,
    "Floor": torch.floor,
    "HardSwish": F.hardswish,
    "IsNaN": torch.isnan,
    "Log": torch.log,
    "Log1p": torch.log1p,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": sign,
    "Sin": torch.sin,
    "Sinh": torch.sinh,
    "Sqrt": torch.sqrt,
    "Tan": torch.tan,
    "Tanh": torch.tanh,
}

CONVERTERS: dict[str, Converter] = {
    **{kind: partial(_unary, function) for kind, function in _UNARY.items()},
    "Add": partial(_arithmetic, torch.add),
    "And": partial(_comparison, torch.logical_and),
    "Clip": clip,
    "Div": div,
    "Equal": partial(_comparison, torch.eq),
    "Greater": partial(_comparison, torch.gt),
    "GreaterOrEqual": partial(_comparison, torch.ge),
    "IsInf": is_inf,
    "LeakyRelu": leaky_relu,
    "Less": partial(_comparison, torch.lt),
    "LessOrEqual": partial(_comparison, torch.le),
    "Max": partial(_extreme, torch.maximum),
    "Mean": mean,
    "Min": partial(_extreme, torch.minimum),
    "Mod": mod,
    "Mul": partial(_arithmetic, torch.mul),
    "Or": partial(_comparison, torch.logical_or),
    "Pow": power,
    "Sub": partial(_arithmetic, torch.sub),
    "Sum": sum_,
    "Where": where,
    "Xor": partial(_comparison, torch.logical_xor),
}
