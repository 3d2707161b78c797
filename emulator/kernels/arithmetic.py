"""LLVM's arithmetic, and libdevice's, on registers and arrays alike."""

import re
from dataclasses import replace

from ascend_emulator.kernels.program import (
    BITS,
    Array,
    Program,
    Unmodelled,
    Value,
    as_array,
    in_memory,
    is_real,
)

_UNSIGNED = re.compile(r"u(div|rem|max|min|itofp)|icmp_u..|lshr|zext|ctpop|bit_width")
_SIGNED = re.compile(r"s(div|rem|max|min|itofp|ext)|icmp_s..")
_CONVERSIONS = ("zext", "sext", "trunc_integer", "fpext", "fptrunc")
# For each float format: the number of fraction bits, and the smallest normal exponent.
_FORMATS = {"f32": (23, -126), "f16": (10, -14), "bf16": (7, -126)}

_DIRECTIONS = {"rn": "rint", "rd": "floor", "ru": "ceil", "rz": "trunc"}
_LIBDEVICE_NAMES = {
    **{name: f"f{name}" for name in ("add", "sub", "mul", "div")},
    **{"divide": "fdiv", "rcp": "reciprocal", "recip": "reciprocal", "scalbn": "ldexp"},
    **{"fmax": "maxnum", "fmin": "minnum", "max": "smax", "min": "smin", "nearbyint": "rint"},
    **{"popc": "ctpop", "mulhi": "smulhi"},
}
_LIBDEVICE = re.compile(r"(?:__hmf_)?(?:fast_)?(\w+?)(?:_(r[nduz]))?(?:_(?:fp|bf|i|u)\d\d|Dh|Db)*")


def compute(program: Program, name: str, type: str, source: str, *inputs: Value) -> Value:
    """Apply an operation to inputs of type ``source``, for a result of ``type``."""
    if name == "bitcast":
        return _bitcast(program, type, source, *inputs)
    if name in ("fptosi", "fptoui"):
        return program.apply("fptosi", type, *inputs, *limits(type, name == "fptosi"))
    if name in ("smulhi", "umulhi"):
        factors = [unsigned(program, source, x) for x in inputs] if name[0] == "u" else inputs
        return program.apply(name, type, *factors, BITS[source])
    if _UNSIGNED.fullmatch(name):
        inputs = tuple(unsigned(program, source, each) for each in inputs)
    elif _SIGNED.fullmatch(name) and source == "i1":
        inputs = tuple(program.apply("sub", "i8", 0, each) for each in inputs)
    return program.apply("same" if name in _CONVERSIONS else name, type, *inputs)


def limits(type: str, signed: bool) -> tuple[int, int]:
    bits = BITS[type]
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, min(2**bits, 2**63) - 1)


def unsigned(program: Program, type: str, value: Value) -> Value:
    if type in ("i1", "i64"):
        return value
    if in_memory(value):
        return replace(as_array(value), type=f"u{BITS[type]}")
    return program.apply("same", f"u{BITS[type]}", value)


def rounded(program: Program, value: Value, type: str, direction: str) -> Value:
    """Round to a float format by ``rint``, ``round``, ``floor``, ``ceil`` or ``trunc``."""
    if direction == "rint":
        return program.apply("same", type, value)
    spacing = program.apply("spacing", "f64", value, *_FORMATS[type])
    steps = program.apply(direction, "f64", program.apply("fdiv", "f64", value, spacing))
    return program.apply("fmul", type, steps, spacing)


def from_bits(program: Program, type: str, bits: int) -> Value:
    return _bitcast(program, type, f"i{BITS[type]}", bits)


def _bitcast(program: Program, type: str, source: str, value: Value) -> Value:
    if isinstance(value, Array):
        return replace(program.stored(replace(value, type=source)), type=type)
    return program.load(replace(program.copy(program.allocate(source, ()), value), type=type))


def libdevice(program: Program, symbol: str, type: str, source: str, *inputs: Value) -> Value:
    """Compute a function such as ``tanh_fp32`` or ``div_rz_fp32`` exactly, and then round it."""
    match = _LIBDEVICE.fullmatch(symbol)
    if not match:
        raise Unmodelled(symbol)
    name, direction = match[1], _DIRECTIONS[match[2] or "rn"]
    if re.fullmatch(r"\w+_as_\w+", name):
        return _bitcast(program, type, source, *inputs)
    if re.fullmatch(r"(float|half)2(u?int|u?ll)|llrint|llround", name):
        whole = program.apply("round" if name == "llround" else direction, "f64", *inputs)
        return compute(program, "fptoui" if "2u" in name else "fptosi", type, "f64", whole)
    if name == "clz":
        return program.apply(
            "sub", type, BITS[source], compute(program, "bit_width", type, source, *inputs)
        )

    if re.fullmatch(r"\w+2(float|half)", name):
        name = "same" if is_real(source) else "uitofp" if name[0] == "u" else "sitofp"
    elif name == "abs" and is_real(source):
        name = "fabs"
    else:
        name = _LIBDEVICE_NAMES.get(name, name)
    if direction == "rint":
        return compute(program, name, type, source, *inputs)
    return rounded(program, compute(program, name, "f64", source, *inputs), type, direction)
