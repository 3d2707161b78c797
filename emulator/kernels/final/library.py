"""A model of the library that the A2's final code calls.

The meanings are those of Ascend/AscendNPU-IR, bishengir/lib/Template. A call's name gives its
operation and types. It takes its inputs, then its outputs, then a temporary that is not used here.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from inspect import CO_VARARGS
from typing import Any

from ascend_emulator.kernels import arithmetic
from ascend_emulator.kernels.program import (
    ALL_PIPES,
    BITS,
    LOAD_PIPE,
    SCALAR_ELEMENTS,
    STORE_PIPE,
    VECTOR_ELEMENTS,
    VECTOR_PIPE,
    Array,
    Index,
    Program,
    Unmodelled,
    Value,
    as_bits,
    counting,
    is_real,
    positions,
    width,
)

_TYPES = {"bool": "bit", "half": "f16", "bfloat16_t": "bf16", "float": "f32", "uint64_t": "i64"}
_TYPES |= {f"int{bits}_t": f"i{bits}" for bits in (8, 16, 32, 64)}
_TYPES |= {f"uint{bits}_t": f"u{bits}" for bits in (8, 16, 32)} | {"fp32": "f32", "fp16": "f16"}
_TYPE = re.compile(f"_({'|'.join(_TYPES)})(?=_|$)")
_BLOCK_BYTES = 32

# The names for integers and for floats. The vector unit's maximum and minimum propagate NaN.
_FUNCTIONS = {
    **{name: (name, f"f{name}") for name in ("add", "sub", "mul", "abs")},
    **{"sum": ("add", "fadd"), "prod": ("mul", "fmul"), "div": ("sdiv", "fdiv")},
    **{"max": ("smax", "maximum"), "min": ("smin", "minimum"), "pow": ("ipow", "pow")},
    **{name: (f"icmp_s{name}", f"fcmp_o{name}") for name in ("lt", "le", "gt", "ge")},
    **{"eq": ("icmp_eq", "fcmp_oeq"), "ne": ("icmp_ne", "fcmp_une")},
    **{"ln": ("", "log"), "rec": ("", "reciprocal"), "shr": ("ashr", "")},
}
_DIRECTIONS = "rint", "round", "floor", "ceil", "trunc"
_OF_TWO = r"add_r.|sub_r.|mul_r.|div_r.|(fast_)?pow|fast_divide"
_OF_TWO += r"|atan2|copysign|fdim|fmod|fmax|fmin|r?hypot|remainder|nextafter"
_OF_ONE = r"(fast_)?(a?(sin|cos|tan)h?|exp(2|10|m1)?|log(2|10|1p)?)|r?(sqrt|cbrt)(_r.)?|rcp_r."
_OF_ONE += r"|erfc?(inv)?|[lt]gamma|abs|ceil|floor|trunc|round|rint"
_OF_ONE += r"|nearbyint|relu|reciprocal|is(nan|inf)|finite|signbit"

Model = Callable[..., None]
_MODELS: dict[str, Model] = {}


class Call:
    def __init__(
        self, program: Program, symbol: str, match: re.Match[str], types: list[str]
    ) -> None:
        self.program, self.symbol, self.match, self.types = program, symbol, match, types

    def function(self, name: str) -> str:
        return _FUNCTIONS.get(name, (name, name))[is_real(self.types[0])]

    def count(self, array: Array, by_scalar: Index = 0) -> None:
        """Add to the work of the vector unit or, where the library falls back, the scalar unit."""
        program = self.program
        elements = program.multiply(*array.sizes)
        by_scalar = program.multiply(
            elements, _either(program, by_scalar, _unaligned(program, array))
        )
        program.count(SCALAR_ELEMENTS, by_scalar)
        program.count(VECTOR_ELEMENTS, program.add(elements, program.multiply(by_scalar, -1)))


def call(program: Program, symbol: str, arguments: list[Any]) -> None:
    """Emit a library call. Arrays get the last type in the name, unless its model overrides it."""
    types = [_TYPES[name] for name in _TYPE.findall(symbol)] or ["i8"]
    name = re.sub(r"_\dd(?=_|$)", "", _TYPE.sub("", symbol))
    typed = [replace(x, type=types[-1]) if isinstance(x, Array) else x for x in arguments]
    for pattern, model in _MODELS.items():
        if match := re.fullmatch(pattern, name):
            fixed = model.__code__.co_argcount - 1
            if len(typed) == fixed or (len(typed) > fixed and model.__code__.co_flags & CO_VARARGS):
                with program.temporaries():
                    return model(Call(program, symbol, match, types), *typed)
    raise Unmodelled(symbol)


def pipe_of(symbol: str) -> int:
    """Return the pipe on which the compiler orders a call. The library orders its scalar parts."""
    if symbol.startswith("load_gm"):
        return LOAD_PIPE
    return STORE_PIPE if symbol.startswith("store_ubuf") else VECTOR_PIPE


def _models(pattern: str) -> Callable[[Model], Model]:
    return lambda model: _MODELS.setdefault(pattern, model)


def _differ(program: Program, a: Index, b: Index) -> Index:
    both_known = isinstance(a, int) and isinstance(b, int)
    return int(a != b) if both_known else program.scalar("icmp_ne", "i64", a, b)


def _either(program: Program, *conditions: Index) -> Index:
    return _differ(program, program.add(*conditions), 0)


def _past_block(program: Program, elements: Index, type: str) -> Index:
    """Return how many elements lie beyond the last whole block."""
    mask = 8 * _BLOCK_BYTES // BITS[type] - 1
    return (
        elements & mask
        if isinstance(elements, int)
        else program.scalar("and", "i64", elements, mask)
    )


def _unaligned(program: Program, array: Array) -> Index:
    return _past_block(program, array.offset, array.type)


# Transfers


def _count_transfer(call: Call, far: Array, near: Array) -> None:
    """A row that is strided in global memory and dense on the chip moves element by element."""
    program = call.program
    dense = program.add(1, program.multiply(-1, _differ(program, near.strides[-1], 1)))
    strided = _differ(program, far.strides[-1], 1), _differ(program, far.sizes[-1], 1)
    program.count(SCALAR_ELEMENTS, program.multiply(dense, *strided, *far.sizes))


@_models("load_gm_to_ubuf")
def _load(call: Call, source: Array, out: Array, padded: int, padding: Value, left: Index) -> None:
    program, last = call.program, len(out.sizes) - 1
    _count_transfer(call, source, out)
    if padded == 2:
        # A transfer of whole rows fills the last block of each.
        loose = [_past_block(program, stride, out.type) for stride in out.strides[:-1]]
        loose += [_differ(program, each.strides[-1], 1) for each in (source, out)]
        whole_rows = program.add(1, program.multiply(-1, _either(program, *loose)))
        end = program.add(out.offset, out.sizes[-1])
        right = program.multiply(
            whole_rows, _past_block(program, program.multiply(end, -1), out.type)
        )
        any_at_all = _differ(program, out.sizes[-1], 0)
        for start, size in (program.multiply(left, -1), left), (out.sizes[-1], right):
            if size != 0:
                program.copy(
                    program.narrow(out, last, start, program.multiply(size, any_at_all)), padding
                )
    program.copy(replace(out, sizes=source.sizes), source)


@_models("store_ubuf_to_gm")
def _store(call: Call, source: Array, out: Array, atomic: int) -> None:
    _count_transfer(call, out, source)
    if atomic > 3:
        raise Unmodelled(f"{call.symbol} with atomic operation {atomic}")
    if atomic:
        call.program.emit("update", call.function(("add", "max", "min")[atomic - 1]), out, source)
    else:
        call.program.copy(out, source)


# Blocks run in turn, so none has to wait. The compiler builds most atomics with a lock.
@_models(r"(sync_block_(un)?lock|free_lock_var)(_unordered)?")
def _lock(call: Call, lock: Array) -> None:
    call.program.emit("atomically", "", int(call.match[1] == "sync_block_lock"))
    if call.match[2]:
        call.program.emit("barrier", "", ALL_PIPES)


# Rearrangements


@_models(r"copy_ubuf_to_ubuf(_by_scalar)?|broadcast(_scalar_to|_\w+_axis_\w*align)?")
def _copy(call: Call, source: Value, out: Array, *_: Array) -> None:
    call.count(out, by_scalar=int(call.match[1] is not None))
    call.program.copy(out, source)


@_models("arange")
def _arange(call: Call, out: Array, first: Index, *steps: Index) -> None:
    call.count(out)
    values = counting(out.sizes, steps, first)
    call.program.emit("map", "sitofp" if is_real(out.type) else "same", out, values)


@_models("transpose_with(out)?_last_axis")
def _transpose(call: Call, source: Array, out: Array) -> None:
    call.count(out)
    call.program.copy(
        out, source.permuted([1, 0, 2] if call.match[1] else range(len(out.sizes))[::-1])
    )


@_models("flip")
def _flip(call: Call, source: Array, out: Array) -> None:
    call.count(out)
    call.program.copy(out, call.program.flipped(source, 0))


@_models("interleave")
def _interleave(call: Call, even: Array, odd: Array, out: Array, *_: Array) -> None:
    program = call.program
    call.count(out)
    for start, part in enumerate([program.clone(even), program.clone(odd)]):
        program.copy(program.narrow(out, 0, start, part.sizes[0], 2), part)


@_models(r"deinterleave_channel_(\d)_from_(2|n)_channels")
def _deinterleave(call: Call, source: Array, out: Array) -> None:
    program = call.program
    call.count(out)
    step = (
        2
        if call.match[2] == "2"
        else program.scalar("sdiv", "i64", source.sizes[-1], out.sizes[-1])
    )
    program.copy(
        out, program.narrow(source, len(out.sizes) - 1, int(call.match[1]), out.sizes[-1], step)
    )


@_models("gather")
def _gather(call: Call, source: Array, indices: Array, out: Array, *_: Array) -> None:
    call.count(out)
    call.program.gather_along(out, source, replace(indices, type="i32"), 0)


@_models("sort")
def _sort(call: Call, source: Array, out: Array, _: Array, descending: int) -> None:
    call.count(out)
    call.program.emit("sort", "same", call.program.flipped(out, 0) if descending else out, source)


# Elementwise


@_models(r"v(add|sub|mul|div|max|min|shl|shr|pow)s?(?:_vs|_sv)?")
def _binary(call: Call, left: Value, right: Value, out: Array, *_: Array) -> None:
    call.count(out)
    call.program.emit("map", call.function(call.match[1]), out, left, right)


@_models(r"v(abs|exp|ln|rec|sqrt|rsqrt|relu)")
def _unary(call: Call, source: Array, out: Array, *_: Array) -> None:
    call.count(out)
    if call.match[1] == "relu" and not is_real(out.type):
        call.program.emit("map", "smax", out, source, 0)
    else:
        call.program.emit("map", call.function(call.match[1]), out, source)


@_models("v(and|or|xor)")
def _bitwise(call: Call, left: Array, right: Array, out: Array, *_: Array) -> None:
    call.count(out)
    call.program.emit("map", call.match[1], *map(as_bits, (out, left, right)))


@_models("vnot")
def _not(call: Call, source: Array, out: Array, *_: Array) -> None:
    call.count(out)
    call.program.emit("map", "xor", as_bits(out), as_bits(source), -1)


@_models(r"vcmps?_(\w\w)")
def _compare(call: Call, left: Array, right: Value, out: Array) -> None:
    call.count(left)
    out = replace(out, type="bit", sizes=left.sizes)
    call.program.emit("map", call.function(call.match[1]), out, left, right)


@_models("vsel_(..)")
def _select(call: Call, condition: Array, yes: Value, no: Value, out: Array, *_: Array) -> None:
    if call.match[1] == "vv" and call.types[0] != "bit":
        raise Unmodelled(call.symbol)
    call.count(out)
    operands = [out, replace(condition, type="bit"), yes, no]
    if call.match[1] == "vv":
        operands = [as_bits(each) for each in operands if isinstance(each, Array)]
    call.program.emit("map", "select", *operands)


@_models("vcast_to_with_(mode|temp|overflow|overflow_no_size_align)")
def _cast(call: Call, source: Array, out: Array, *rest: Any) -> None:
    program, source, mode = call.program, replace(source, type=call.types[0]), rest[-1]
    call.count(out)
    if mode == 5 or "double" in call.symbol:
        raise Unmodelled(f"{call.symbol} in mode {mode}")
    direction = _DIRECTIONS[mode % 6]
    if not is_real(out.type):
        lowest, highest = arithmetic.limits(out.type, signed=out.type[0] == "i")
        if is_real(source.type):
            program.emit(
                "map", "fptosi", out, program.apply(direction, "f32", source), lowest, highest
            )
        elif mode == 6 or BITS[out.type] > BITS[source.type]:
            program.copy(out, source)
        else:
            program.emit("map", "smax", out, program.apply("smin", "i64", source, highest), lowest)
    elif source.type == out.type:  # rounds to a whole number
        program.emit("map", direction, out, source)
    elif direction == "rint" or BITS[out.type] > BITS[source.type]:
        program.emit("map", "same" if is_real(source.type) else "sitofp", out, source)
    else:
        exact = source if is_real(source.type) else program.apply("sitofp", "f64", source)
        program.copy(out, arithmetic.rounded(program, exact, out.type, direction))


@_models(f"({_OF_TWO})|{_OF_ONE}")
def _libdevice(call: Call, *arrays: Array) -> None:
    if not is_real(call.types[0]):
        raise Unmodelled(call.symbol)
    *inputs, out = arrays[: 3 if call.match[1] else 2]
    if re.match("is|finite|signbit", call.symbol):
        out = replace(out, type=f"i{8 * width(out.type)}")
    call.count(out)
    call.program.copy(
        out, arithmetic.libdevice(call.program, call.symbol, out.type, call.types[0], *inputs)
    )


# Reductions and scans. In a name such as "ara", r is the axis that is reduced.


@_models(r"(?:enablevcg?_)?reduce_(sum|prod|max|min|and|or|xor)i?_(a*)r(?:a|a0a1)?")
def _reduce(call: Call, source: Array, out: Array, *_: Value) -> None:
    call.count(source)
    call.program.emit("reduce", call.function(call.match[1]), out, source, len(call.match[2]))


@_models(r"reduce_(max|min)_with_index_(left|right)(_with_specified_index)?_(a?)ra?")
def _reduce_with_index(call: Call, source: Array, *rest: Array) -> None:
    program, dim = call.program, len(call.match[4])
    call.count(source)
    indices = replace(rest[0], type="i32") if call.match[3] else positions(source.sizes, dim)
    out, index = rest[1:3] if call.match[3] else rest[:2]
    best = program.allocate(out.type, out.sizes)
    program.emit("reduce", call.function(call.match[1]), best, source, dim)
    equal, unordered = (
        program.apply("fcmp_oeq", "i1", source, best),
        program.apply("isnan", "i1", source),
    )
    first = call.match[2] == "left"
    found = program.apply("or", "i1", equal, unordered)
    candidates = program.apply("select", "i32", found, indices, 2**31 - 1 if first else -1)
    program.emit("reduce", "smin" if first else "smax", replace(index, type="i32"), candidates, dim)
    program.copy(out, best)


@_models(r"cum(sum|prod)_(?:(a?)ra(_reverse)?|dim0)")
def _scan(call: Call, source: Array, out: Array) -> None:
    call.count(out)
    dim, reverse = len(call.match[2] or ""), bool(call.match[3])
    call.program.scan(call.function(call.match[1]), out, source, dim, reverse)
