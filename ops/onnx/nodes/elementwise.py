"""Nodes that work on each element."""

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ascend_ops.onnx.nodes.unsigned import divide_uint64, from_ordered, ordered, restored, signed
from ascend_ops.onnx.signature import Converter, Fixed, Flag, OptionalFixed

Binary = Callable[[Tensor, Tensor], Tensor]


def _unary(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x)


def _arithmetic(function: Binary, *inputs: Tensor) -> Tensor:
    return restored(reduce(function, [signed(x) for x in inputs]), inputs[0].dtype)


def _extreme(function: Binary, *inputs: Tensor) -> Tensor:
    return from_ordered(reduce(function, [ordered(x) for x in inputs]), inputs[0].dtype)


def _comparison(function: Binary, a: Fixed, b: Fixed) -> Tensor:
    return function(ordered(a), ordered(b))


def div(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return a / b
    if a.dtype == torch.uint64:
        return divide_uint64(a, b)
    return restored(torch.div(signed(a), signed(b), rounding_mode="trunc"), a.dtype)


def mod(a: Tensor, b: Tensor, *, fmod: Flag = 0) -> Tensor:
    if a.dtype == torch.uint64:
        return restored(signed(a) - signed(divide_uint64(a, b)) * signed(b), a.dtype)
    if a.is_floating_point() and not fmod:
        return torch.remainder(a, b).copysign(b)  # also for a zero
    return _arithmetic(torch.fmod if fmod else torch.remainder, a, b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    return torch.pow(base, signed(exponent)).to(base.dtype)


def clip(x: Tensor, min: OptionalFixed = None, max: OptionalFixed = None) -> Tensor:
    return x if min is None and max is None else torch.clamp(x, min, max)


def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


def is_inf(x: Fixed, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Tensor:
    return (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)


def where(condition: Fixed, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(condition, a, b)


CONVERTERS: dict[str, Converter] = {
    "Abs": partial(_unary, torch.abs),
    "Add": partial(_arithmetic, torch.add),
    "And": partial(_comparison, torch.logical_and),
    "Ceil": partial(_unary, torch.ceil),
    "Clip": clip,
    "Div": div,
    "Equal": partial(_comparison, torch.eq),
    "Erf": partial(_unary, torch.erf),
    "Exp": partial(_unary, torch.exp),
    "Floor": partial(_unary, torch.floor),
    "Greater": partial(_comparison, torch.gt),
    "GreaterOrEqual": partial(_comparison, torch.ge),
    "IsInf": is_inf,
    "IsNaN": partial(_unary, torch.isnan),
    "LeakyRelu": leaky_relu,
    "Less": partial(_comparison, torch.lt),
    "LessOrEqual": partial(_comparison, torch.le),
    "Log": partial(_unary, torch.log),
    "Max": partial(_extreme, torch.maximum),
    "Min": partial(_extreme, torch.minimum),
    "Mod": mod,
    "Mul": partial(_arithmetic, torch.mul),
    "Neg": partial(_unary, torch.neg),
    "Not": partial(_unary, torch.logical_not),
    "Or": partial(_comparison, torch.logical_or),
    "Pow": power,
    "Reciprocal": partial(_unary, torch.reciprocal),
    "Relu": partial(_unary, torch.relu),
    "Round": partial(_unary, torch.round),
    "Sigmoid": partial(_unary, torch.sigmoid),
    "Sqrt": partial(_unary, torch.sqrt),
    "Sub": partial(_arithmetic, torch.sub),
    "Sum": partial(_arithmetic, torch.add),
    "Tanh": partial(_unary, torch.tanh),
    "Where": where,
    "Xor": partial(_comparison, torch.logical_xor),
}
