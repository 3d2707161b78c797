"""Shape arithmetic on Python integers, which are symbolic while tracing.

Each converter mirrors the tensor converter of the same node type, and may return None to fall back
to it. No converter branches on a size, since that would tie a compiled graph to that size.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import (
    guard_or_false,
    has_static_value,
    statically_known_true,
)

from ascend_ops.onnx.dtypes import TORCH_DTYPES
from ascend_ops.onnx.host import HostValue, fits_on_host, is_index_dtype
from ascend_ops.onnx.nodes.axes import normalize_axis, slices, squeezed_axes
from ascend_ops.onnx.signature import Converter, NoGradTensor


def shape(data: NoGradTensor, *, start: int = 0, end: int | None = None) -> HostValue:
    sizes = tuple(data.shape)[start:end]
    return HostValue(sizes, (len(sizes),), torch.int64)


def size(data: NoGradTensor) -> HostValue:
    return HostValue((reduce(operator.mul, data.shape, 1),), (), torch.int64)


def _is_small(sizes: Any) -> bool:
    """Returns whether a list of sizes is constant, and has few enough elements for a HostValue."""
    return isinstance(sizes, (list, tuple)) and fits_on_host(sizes)


def _offsets(data: HostValue) -> list[list[int]]:
    """Returns, for each axis, the offset into ``items`` of each position along the axis."""
    return [
        [i * math.prod(data.shape[axis + 1 :]) for i in range(n)]
        for axis, n in enumerate(data.shape)
    ]


def _take(data: HostValue, offsets: list[list[int]]) -> HostValue:
    items = tuple(data.items[sum(parts)] for parts in itertools.product(*offsets))
    return HostValue(items, tuple(len(axis) for axis in offsets), data.dtype)


def _broadcast(data: HostValue, sizes: Sequence[int]) -> HostValue:
    offsets = [[0]] * (len(sizes) - len(data.shape)) + _offsets(data)
    return _take(data, [o * n if len(o) == 1 else o for o, n in zip(offsets, sizes, strict=True)])


def identity(data: HostValue) -> HostValue:
    return data


def gather(data: HostValue, indices: HostValue, *, axis: int = 0) -> HostValue | None:
    if not all(has_static_value(index) for index in indices.items):
        return None
    axis = normalize_axis("Gather", axis, len(data.shape))
    length, offsets = data.shape[axis], _offsets(data)
    if not all(-length <= index < length for index in indices.items):
        raise IndexError(
            f"Gather: indices must be in [{-length}, {length - 1}], got {list(indices.items)}"
        )
    offsets[axis] = [offsets[axis][index] for index in indices.items]
    sizes = data.shape[:axis] + indices.shape + data.shape[axis + 1 :]
    return HostValue(_take(data, offsets).items, sizes, data.dtype) if fits_on_host(sizes) else None


def slice_(
    data: HostValue, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> HostValue | None:
    if not all(has_static_value(bound) for bound in (*starts, *ends)):
        return None
    offsets = _offsets(data)
    for axis, start, end, step in slices(len(data.shape), starts, ends, axes, steps):
        offsets[axis] = offsets[axis][max(start, -data.shape[axis]) : end : step]
    return _take(data, offsets)


def concat(*inputs: HostValue, axis: int = 1) -> HostValue | None:
    first = inputs[0]
    axis = normalize_axis("Concat", axis, len(first.shape))
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    if any(len(x.shape) != len(first.shape) for x in inputs) or any(
        x.shape[:axis] != before or x.shape[axis + 1 :] != after for x in inputs
    ):
        return None
    sizes = (*before, sum(x.shape[axis] for x in inputs), *after)
    if not fits_on_host(sizes):
        return None
    items: list[Any] = []
    for row in range(math.prod(before)):
        for x in inputs:
            width = math.prod(x.shape[axis:])
            items += x.items[row * width : (row + 1) * width]
    return HostValue(tuple(items), sizes, first.dtype)


def unsqueeze(data: HostValue, axes: Sequence[int]) -> HostValue | None:
    rank = len(data.shape) + len(axes)
    sizes = list(data.shape)
    for axis in sorted({normalize_axis("Unsqueeze", axis, rank) for axis in axes}):
        sizes.insert(axis, 1)
    return HostValue(data.items, tuple(sizes), data.dtype) if len(sizes) == rank else None


def squeeze(data: HostValue, axes: Sequence[int] | None = None) -> HostValue:
    removed = squeezed_axes(data.shape, axes)
    return HostValue(
        data.items, tuple(n for a, n in enumerate(data.shape) if a not in removed), data.dtype
    )


def reshape(
    data: HostValue, shape: Any, *, allowzero: int = 0, consumed_inputs: Any = ()
) -> HostValue | None:
    given = [n for n in shape if not statically_known_true(n == -1)]
    if not _is_small(given) or 0 in given or len(shape) - len(given) > 1:
        return None
    sizes = tuple(len(data.items) // math.prod(given) if n == -1 else n for n in shape)
    return HostValue(data.items, sizes, data.dtype) if math.prod(sizes) == len(data.items) else None


def transpose(data: HostValue, *, perm: Sequence[int] | None = None) -> HostValue | None:
    offsets = _offsets(data)
    if perm is not None and sorted(perm) != list(range(len(offsets))):
        return None
    return _take(data, offsets[::-1] if perm is None else [offsets[axis] for axis in perm])


def expand(data: HostValue, shape: Any) -> HostValue | None:
    if not _is_small(shape):
        return None
    sizes = torch.broadcast_shapes(data.shape, tuple(shape))
    return _broadcast(data, sizes) if fits_on_host(sizes) else None


def constant_of_shape(shape: Any, *, value: HostValue | None = None) -> HostValue | None:
    if value is None or not is_index_dtype(value.dtype):
        return None
    return expand(HostValue(value.items, (), value.dtype), shape)


def reduce_prod(
    data: HostValue, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> HostValue | None:
    if len(data.shape) != 1 or (list(axes) not in ([0], [-1]) if axes else noop_with_empty_axes):
        return None
    return _in_range((reduce(operator.mul, data.items, 1),), (1,) if keepdims else (), data.dtype)


def _in_range(
    items: tuple[Any, ...], sizes: tuple[int, ...], dtype: torch.dtype
) -> HostValue | None:
    """Returns a HostValue, or None if an item overflows `dtype`, where a tensor would wrap."""
    limit = 2**31 if dtype == torch.int32 else 2**63
    wraps = any(has_static_value(n) and not -limit <= n < limit for n in items)
    return None if wraps else HostValue(items, sizes, dtype)


def _convert(data: HostValue, dtype: torch.dtype) -> HostValue | None:
    if dtype == torch.bool:
        return HostValue(tuple(1 - _equal(n, 0) for n in data.items), data.shape, dtype)
    return _in_range(data.items, data.shape, dtype) if is_index_dtype(dtype) else None


def cast(data: HostValue, *, to: int, **float8_options: Any) -> HostValue | None:
    return _convert(data, TORCH_DTYPES[to])


def cast_like(data: HostValue, like: HostValue, **float8_options: Any) -> HostValue | None:
    return _convert(data, like.dtype)


def _map(
    function: Callable[..., Any], inputs: Sequence[HostValue], dtype: torch.dtype
) -> HostValue | None:
    sizes = tuple(torch.broadcast_shapes(*[x.shape for x in inputs]))
    if not fits_on_host(sizes):
        return None
    columns = [_broadcast(x, sizes).items for x in inputs]
    return _in_range(tuple(function(*row) for row in zip(*columns, strict=True)), sizes, dtype)


def _arithmetic(function: Callable[..., Any], *inputs: HostValue) -> HostValue | None:
    return _map(function, inputs, inputs[-1].dtype)


def _comparison(function: Callable[..., Any], a: HostValue, b: HostValue) -> HostValue | None:
    return _map(function, (a, b), torch.bool)


def _maximum(*numbers: Any) -> Any:
    return reduce(torch.sym_max, numbers)


def _minimum(*numbers: Any) -> Any:
    return reduce(torch.sym_min, numbers)


def _less(a: Any, b: Any) -> Any:
    if statically_known_true(a < b):
        return 1
    return 0 if statically_known_true(a >= b) else _minimum(_maximum(b - a, 0), 1)


def _greater(a: Any, b: Any) -> Any:
    return _less(b, a)


def _less_or_equal(a: Any, b: Any) -> Any:
    return _less(a, b + 1)


def _greater_or_equal(a: Any, b: Any) -> Any:
    return _less(b, a + 1)


def _equal(a: Any, b: Any) -> Any:
    return 1 - _less(a, b) - _less(b, a)


def _negate(condition: Any) -> Any:
    return 1 - condition


def _where(condition: Any, a: Any, b: Any) -> Any:
    return condition * a + (1 - condition) * b


def _divide(a: Any, b: Any) -> Any:
    """Rounds towards zero, as ONNX does and Python does not."""
    if guard_or_false(b < 0):
        a, b = -a, -b
    return a // b if statically_known_true(a >= 0) else _maximum(a, 0) // b - _maximum(-a, 0) // b


def _truncated_remainder(a: Any, b: Any) -> Any:
    return a - _divide(a, b) * b


def mod(a: HostValue, b: HostValue, *, fmod: int = 0) -> HostValue | None:
    return _arithmetic(_truncated_remainder if fmod else operator.mod, a, b)


# These converters take a tensor and return its sizes.
READERS: dict[str, Converter] = {"Shape": shape, "Size": size}

CONVERTERS: dict[str, Converter] = {
    "Abs": partial(_arithmetic, operator.abs),
    "Add": partial(_arithmetic, operator.add),
    "And": partial(_arithmetic, _minimum),
    "Cast": cast,
    "CastLike": cast_like,
    "Concat": concat,
    "ConstantOfShape": constant_of_shape,
    "Div": partial(_arithmetic, _divide),
    "Equal": partial(_comparison, _equal),
    "Expand": expand,
    "Gather": gather,
    "Greater": partial(_comparison, _greater),
    "GreaterOrEqual": partial(_comparison, _greater_or_equal),
    "Identity": identity,
    "Less": partial(_comparison, _less),
    "LessOrEqual": partial(_comparison, _less_or_equal),
    "Max": partial(_arithmetic, _maximum),
    "Min": partial(_arithmetic, _minimum),
    "Mod": mod,
    "Mul": partial(_arithmetic, operator.mul),
    "Neg": partial(_arithmetic, operator.neg),
    "Not": partial(_arithmetic, _negate),
    "Or": partial(_arithmetic, _maximum),
    "ReduceProd": reduce_prod,
    "Reshape": reshape,
    "Slice": slice_,
    "Squeeze": squeeze,
    "Sub": partial(_arithmetic, operator.sub),
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
    "Where": partial(_arithmetic, _where),
}
