"""The kinds of argument that an aclnn call takes, and the Python values that each accepts."""

import math
import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import torch

# The values of aclFormat in which sizes and strides describe the storage.
FORMATS = {"ND": 2, "NCHW": 0, "NHWC": 1, "HWCN": 16, "NDHWC": 27, "NCDHW": 30, "NC": 35, "NCL": 47}

_FLOAT32_MAX = torch.finfo(torch.float32).max
_PARAMETER = re.compile(r"(\w+)(?:\((\w+)\))?(\[\])?(\?)?\s+([A-Za-z_]\w*)", re.ASCII)

# Returns the value as the dispatcher wants it. Raises TypeError, or OverflowError if out of range.
Accept = Callable[[Any], Any]


class Kind(NamedTuple):
    passing: str  # its key in csrc/npu/declare.cpp
    schema: str
    expected: str
    accept: Accept
    is_pointer: bool = True


class Parameter(NamedTuple):
    name: str
    kind: Kind
    format: int


def _instance_of(wanted: type) -> Accept:
    def accept(value: Any) -> Any:
        if not isinstance(value, wanted):
            raise TypeError
        return value

    return accept


def _bool(value: Any) -> bool:
    if not isinstance(value, (bool, numpy.bool_)):
        raise TypeError
    return bool(value)


def _integer(bits: int, signed: bool) -> Kind:
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)

    def accept(value: Any) -> int:
        if type(value) is not int:
            if isinstance(value, bool) or not isinstance(value, numbers.Integral):
                raise TypeError
            value = int(value)
        if not low <= value <= high:
            raise OverflowError
        return int(value if value < 2**63 else value - 2**64)

    return Kind("integer", "int", f"an integer from {low} to {high}", accept, False)


def _double(value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError
    return float(value)


def _float(value: Any) -> float:
    number = _double(value)
    if _FLOAT32_MAX < abs(number) < math.inf:
        raise OverflowError
    return number


def _scalar(value: Any) -> Any:
    if isinstance(value, (bool, numpy.bool_)):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return _INT64.accept(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, numbers.Complex):
        return complex(value)
    raise TypeError


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    if "\0" in value:
        raise OverflowError
    return value


def _list_of(schema: str, expected: str, element: Accept) -> Kind:
    def accept(values: Any) -> list[Any]:
        if not isinstance(values, (list, tuple, range, numpy.ndarray)):
            raise TypeError
        return [*map(element, values)]

    return Kind(schema, schema, f"a list of {expected}", accept)


def _or_none(kind: Kind) -> Kind:
    return kind._replace(
        schema=kind.schema + "?",
        expected=kind.expected + " or None",
        accept=lambda value: None if value is None else kind.accept(value),
    )


_INT64 = _integer(64, True)
_TENSOR = _instance_of(torch.Tensor)
_KINDS = {
    "Tensor": Kind("Tensor", "Tensor", "a tensor", _TENSOR),
    "Tensor[]": _list_of("Tensor[]", "tensors", _TENSOR),
    "Scalar": Kind("Scalar", "Scalar", "a number of at most 64 bits", _scalar),
    "Scalar[]": _list_of("Scalar[]", "numbers of at most 64 bits", _scalar),
    "int[]": _list_of("int[]", "64-bit integers", _INT64.accept),
    "float[]": _list_of("float[]", "numbers in float32's range", _float),
    "bool[]": _list_of("bool[]", "bools", _bool),
    "str": Kind("str", "str", "a string without NUL", _string),
    "dtype": Kind("dtype", "ScalarType", "a torch.dtype", _instance_of(torch.dtype), False),
    "bool": Kind("bool", "bool", "a bool", _bool, False),
    "float": Kind("float", "float", "a number in float32's range", _float, False),
    "double": Kind("double", "float", "a real number", _double, False),
    **{f"int{bits}": _integer(bits, True) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": _integer(bits, False) for bits in (8, 16, 32, 64)},
}


def parse(call: str, arguments: str) -> Sequence[Parameter]:
    """Parses "Tensor x, double eps, ...", or raises a ValueError that names `call`."""
    parameters = [_parse_one(call, text.strip()) for text in arguments.split(",")]
    names = [parameter.name for parameter in parameters]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"{call}: more than one argument is named {min(repeated)}")
    if not any(parameter.kind.passing.startswith("Tensor") for parameter in parameters):
        raise ValueError(f"{call}: needs a tensor, to know its device; got {arguments!r}")
    return parameters


def _parse_one(call: str, text: str) -> Parameter:
    match = _PARAMETER.fullmatch(text)
    if match is None:
        raise ValueError(f"{call}: an argument is a kind and a name, as 'Tensor x'; got {text!r}")
    base, format, brackets, optional, name = match.groups("")
    kind = _KINDS.get(base.removesuffix("_t") + brackets)
    if kind is None:
        raise ValueError(f"{call}: the kind of {name} must be in {[*_KINDS]}, got {text!r}")
    if format and (base != "Tensor" or format not in FORMATS):
        raise ValueError(f"{call}: only a Tensor has a format, one of {[*FORMATS]}; got {text!r}")
    if optional and not kind.is_pointer:
        raise ValueError(f"{call}: {name} is passed by value, so cannot be optional; got {text!r}")
    return Parameter(name, _or_none(kind) if optional else kind, FORMATS[format or "ND"])
