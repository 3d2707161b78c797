"""The arith and math dialects."""

import re
from dataclasses import replace

from ascend_emulator.kernels import arithmetic
from ascend_emulator.kernels.linalg import control
from ascend_emulator.kernels.linalg.translation import Translation, handles
from ascend_emulator.kernels.mlir import Operation
from ascend_emulator.kernels.program import (
    VECTOR_ELEMENTS,
    Array,
    Program,
    Scalar,
    Unmodelled,
    Value,
    as_array,
    is_real,
)

# Maps MLIR's names to LLVM's. The math dialect's other names are the same as in C.
NAMES = {
    **{f"{name}i": name for name in ("add", "sub", "mul", "and", "or", "xor", "abs")},
    **{f"{name}f": f"f{name}" for name in ("add", "sub", "mul", "div", "neg", "abs")},
    **{f"{name}f": name for name in ("maximum", "minimum", "maxnum", "minnum", "pow")},
    **{f"{name}{sign}i": sign + name for name in ("div", "rem", "max", "min") for sign in "su"},
    **{"remf": "fmod", "shli": "shl", "shrsi": "ashr", "shrui": "lshr", "floordivsi": "floordiv"},
    **{"extsi": "sext", "extui": "zext", "index_cast": "sext", "index_castui": "zext"},
    **{"trunci": "trunc_integer", "extf": "fpext", "truncf": "fptrunc"},
    **{"roundeven": "rint", "ipowi": "ipow"},
}
_PREDICATES = {
    "cmpi": "eq ne slt sle sgt sge ult ule ugt uge",
    "cmpf": "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true",
}


@handles("arith", "math")
def _elementwise(
    translation: Translation, operation: Operation, *inputs: Value
) -> Value | list[Value]:
    program, name = translation.program, operation.name.split(".")[1]
    type, source = operation.result_types[0], operation.operand_types[0].element
    if type.kind == "memref":
        return control.select(translation, type, *inputs)
    for array in [each for each in inputs if isinstance(each, Array)][:1]:
        program.count(VECTOR_ELEMENTS, program.multiply(*array.sizes))

    if name in _PREDICATES:
        predicate = _PREDICATES[name].split()[int(operation.attribute("predicate", r"\d+"))]
        name = f"{name[-1]}cmp_{predicate}"
    elif wide := re.fullmatch(r"mul([su])i_extended", name):
        halves = "mul", f"{wide[1]}mulhi"
        return [arithmetic.compute(program, half, source, source, *inputs) for half in halves]
    elif name == "truncf" and (direction := operation.choice("round_mode")):
        return arithmetic.rounded(program, inputs[0], type.element, direction)
    return arithmetic.compute(program, NAMES.get(name, name), type.element, source, *inputs)


@handles("arith.constant")
def _constant(translation: Translation, operation: Operation) -> Value:
    program, type = translation.program, operation.result_types[0]
    text = operation.attribute("value", r"dense<(.*?)>" if type.kind == "tensor" else r"[\w.+-]+")
    if text.startswith('"'):
        raise Unmodelled("a long constant tensor")
    values = [_literal(program, type.element, word) for word in re.findall(r"[\w.+-]+", text)]
    if type.kind == "scalar":
        return values[0]
    array = translation.allocate(type)
    if len(values) == 1:
        return splat(values[0], array)
    for offset, value in enumerate(values):
        program.copy(replace(program.element(array), offset=offset), value)
    return array


@handles("ub.poison")
def _undefined(translation: Translation, operation: Operation) -> Value:
    """Return an undefined value.

    Triton gives one to a loop variable whose name an earlier loop has used.
    """
    type = operation.result_types[0]
    if type.kind != "scalar":
        return translation.allocate(type)
    return _literal(translation.program, type.element, "nan" if is_real(type.element) else "0")


def splat(value: Value, like: Array) -> Array:
    return replace(as_array(value), type=like.type).spread(like.sizes, [])


def _literal(program: Program, type: str, text: str) -> Scalar:
    if not is_real(type):
        return int({"true": "1", "false": "0"}.get(text, text), 0)
    if text.startswith("0x"):
        return as_array(arithmetic.from_bits(program, type, int(text, 16))).address
    return program.scalar("same", type, float(text))
