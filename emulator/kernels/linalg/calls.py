"""The functions that Triton-Ascend leaves for the chip's compiler to supply."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ascend_emulator.kernels import arithmetic
from ascend_emulator.kernels.linalg import control
from ascend_emulator.kernels.linalg.memory import atomic
from ascend_emulator.kernels.linalg.translation import HANDLERS, Translation, handles
from ascend_emulator.kernels.mlir import Operation
from ascend_emulator.kernels.program import (
    VECTOR_ELEMENTS,
    Array,
    Index,
    Program,
    Unmodelled,
    Value,
    as_array,
    is_real,
)

_SCANS = {"cumsum": ("add", "fadd"), "cumprod": ("mul", "fmul")}
_SCANS |= {"cummax": ("smax", "maximum"), "cummin": ("smin", "minimum")}


def _callee(operation: Operation) -> str:
    return operation.attribute("callee", r"@(\w+)")


@handles("func.call")
def _call(translation: Translation, operation: Operation, *operands: Value) -> object:
    name = _callee(operation)
    if translation.functions[name].regions[0]:
        return control.inline(translation, translation.functions[name], operands)
    if handler := HANDLERS.get(re.sub(r"(_\d+)+$", "", name)):
        return handler(translation, operation, *operands)
    if not name.startswith("__hmf_"):
        raise Unmodelled(name)
    # C's own spelling for float32.
    return _libdevice(translation, operation, re.sub(r"(?<!isin)(?<!er)f$", "", name), operands)


@handles("hivm.hir.custom")
def _custom(translation: Translation, operation: Operation, *operands: Value) -> object:
    name = operation.attribute("name", r'"(.*?)"')
    inputs = operands[: operation.numbers("operandSegmentSizes")[0]]
    if handler := HANDLERS.get(name):
        return handler(translation, operation, *inputs)
    if name.startswith("__builtin") or operation.attribute("bitcode", r'"(.*?)"'):
        raise Unmodelled(name)
    return _libdevice(translation, operation, name, inputs)


def _libdevice(
    translation: Translation, operation: Operation, name: str, inputs: tuple[Value, ...]
) -> Value:
    program = translation.program
    program.count(VECTOR_ELEMENTS, program.multiply(*as_array(inputs[0]).sizes))
    types = operation.result_types[0].element, operation.operand_types[0].element
    return arithmetic.libdevice(program, name, *types, *inputs)


def _result(translation: Translation, operation: Operation) -> Array:
    out = translation.allocate(operation.result_types[0])
    translation.program.count(VECTOR_ELEMENTS, translation.program.multiply(*out.sizes))
    return out


@handles(*(f"triton_{name}" for name in _SCANS))
def _scan(
    translation: Translation,
    operation: Operation,
    array: Array,
    dim: int,
    reverse: int,
    propagate_nan: int = 1,
) -> Array:
    function = _SCANS[_callee(operation).split("_")[1]][is_real(array.type)]
    function = function if propagate_nan else function.replace("imum", "num")
    out = _result(translation, operation)
    translation.program.scan(function, out, array, dim, bool(reverse))
    return out


@handles("triton_flip")
def _flip(translation: Translation, operation: Operation, array: Array, dim: int) -> Array:
    return translation.program.flipped(array, dim)


@handles("triton_sort")
def _sort(
    translation: Translation, operation: Operation, array: Array, dim: int, descending: int
) -> Array:
    program, out = translation.program, _result(translation, operation)
    order = sorted(range(len(out.sizes)), key=lambda each: each == dim % len(out.sizes))
    program.emit("sort", "same", out.permuted(order), array.permuted(order))
    return program.flipped(out, dim) if descending else out


@handles("triton_gather")
def _gather(
    translation: Translation, operation: Operation, array: Array, indices: Array, dim: int
) -> Array:
    program, out = translation.program, _result(translation, operation)
    program.gather_along(out, program.stored(array), indices, dim)
    return out


@handles("triton_indirect_load")
def _indirect_load(
    translation: Translation,
    operation: Operation,
    base: Array,
    offsets: Array,
    mask: Value = 1,
    other: Value = 0,
) -> Array:
    program, out = translation.program, _result(translation, operation)
    program.emit("gather", "same", out, program.element(base), offsets, mask, other)
    return out


def _strided(
    program: Program, base: Array, offset: Index, block: Array, layout: Sequence[Index]
) -> tuple[Array, Array]:
    """Return the parts of memory and of the block that the given strides and counts select."""
    rank = len(block.sizes)
    counts = (program.scalar("smax", "i64", count, 0) for count in layout[rank:])
    sizes = tuple(
        program.scalar("smin", "i64", *pair) for pair in zip(counts, block.sizes, strict=True)
    )
    far = replace(
        base, offset=program.add(base.offset, offset), sizes=sizes, strides=tuple(layout[:rank])
    )
    return far, replace(block, sizes=sizes)


@handles("triton_stride_load")
def _strided_load(
    translation: Translation,
    operation: Operation,
    base: Array,
    offset: Index,
    other: Value,
    *layout: Index,
) -> Array:
    out = translation.program.copy(_result(translation, operation), other)
    far, near = _strided(translation.program, base, offset, out, layout)
    translation.program.copy(near, far)
    return out


@handles("triton_stride_store")
def _strided_store(
    translation: Translation,
    operation: Operation,
    base: Array,
    block: Array,
    offset: Index,
    *layout: Index,
) -> None:
    translation.program.copy(*_strided(translation.program, base, offset, block, layout))


def _scatter(
    translation: Translation, kind: str, base: Array, offsets: Array, mask: Value, *values: Value
) -> Array:
    program = translation.program
    function, type = atomic(kind, base.type)
    if type != base.type:
        values = tuple(arithmetic.unsigned(program, base.type, each) for each in values)
    old = program.allocate(base.type, offsets.sizes)
    program.count(VECTOR_ELEMENTS, program.multiply(*old.sizes))
    program.emit(
        "scatter", function, old, replace(program.element(base), type=type), offsets, mask, *values
    )
    return old


@handles("triton_indirect_store")
def _indirect_store(
    translation: Translation,
    operation: Operation,
    base: Array,
    offsets: Array,
    values: Array,
    mask: Value = 1,
) -> None:
    _scatter(translation, "xchg", base, offsets, mask, values)


@handles("__builtin_indirect_atomic")
def _indirect_atomic(
    translation: Translation, operation: Operation, base: Array, offsets: Array, *rest: Array
) -> Array:
    kind = operation.attribute("extra_attr", r'"operate=(\w+)')
    count = 2 if kind == "cas" else 1
    mask = rest[count] if len(rest) > count else 1
    return _scatter(translation, kind, base, offsets, mask, *reversed(rest[:count]))


@handles("hfusion.histogram", "__builtin_histogram")
def _histogram(
    translation: Translation, operation: Operation, values: Array, *rest: Value
) -> Array:
    program = translation.program
    counts = program.copy(translation.allocate(operation.result_types[0]), 0)
    counted = program.apply("icmp_ult", "i1", values, counts.sizes[0])
    for mask in (each for each in rest if isinstance(each, Array)):
        counted = program.apply("and", "i1", counted, mask)
    _scatter(translation, "add", counts, values, counted, 1)
    return counts


@handles("triton_assert")
def _assert(translation: Translation, operation: Operation, condition: Value) -> None:
    program, holds = translation.program, as_array(condition)
    for dim in range(len(holds.sizes)):
        array, holds = holds, program.allocate("i1", program.narrow(holds, dim, 0, 1).sizes)
        program.emit("reduce", "and", holds, array, dim)
    message = translation.functions[_callee(operation)].attribute("msg", r'"(.*?)"')
    program.require(program.load(program.element(holds)), f"an assertion fails: {message}")


@handles("triton_print")
def _print(translation: Translation, operation: Operation, *values: Value) -> None:
    program, declared = translation.program, translation.functions[_callee(operation)]
    shown = []
    for value, type, signed in zip(
        values, operation.operand_types, declared.numbers("isSigned"), strict=True
    ):
        if not isinstance(value, Array):  # a constant has no type of its own
            value = program.scalar("same", type.element, value)
        if not (signed or is_real(type.element)):
            value = arithmetic.unsigned(program, type.element, value)
        shown.append(value)
    hexadecimal = int(declared.attribute("hex") == "true")
    program.emit("print", declared.text("prefix"), *translation.program_id, hexadecimal, *shown)
