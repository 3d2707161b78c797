"""Turns an optimised kernel into host code that reports what the scalar unit does.

The result touches none of the chip's memory, and computes no vector value.
"""

import re
from collections.abc import Iterator

from ascend_emulator.estimate.instructions import BUFFER, GLOBAL, VECTOR_KINDS, call, stand_in
from ascend_emulator.kernels.source_lines import line_chains

_ANNOTATIONS = re.compile(
    r",? ![\w.]+ !\d+| #\d+| (?:captures|range|nofpclass)\([^)]*\)| +; preds.*"
)
_TYPES = re.compile(r"(?:^|, )(ptr addrspace\(\d\)|\w+)")
_CHIP_FUNCTION = re.compile(r"declare (?:\w+ )*?(\w+) @((?:hivm|tape)\.[\w.]+)\((.*)\)")
_INSTRUCTION = re.compile(r"  (?:(%\S+) = )?(?:tail )?([a-z]+)\b")
_ACCESS = re.compile(
    r"  (?:\S+ = load (?:volatile )?([\w ()]+?)|store .*?), (ptr addrspace\(([16])\) .*), align"
)
_DIVISION = re.compile(r"  (\S+) = ([su](?:div|rem))(?: exact)? (\w+) (\S+), (\S+)$")
_FREE = re.compile(
    r"  (\S+ = )?(phi|bitcast|ptrtoint|inttoptr|trunc|zext|freeze|alloca|ret|br label|unreachable"
    r"|extractvalue|insertvalue|.*@(tape\.|llvm\.(assume|lifetime|experimental)))"
)
_FLOAT = re.compile(r"  \S+ = (f(add|sub|mul|cmp|p\w+)|[su]itofp|.*@llvm\.\S*f\d\d\()")
# Not every libgcc has this function, which rounds a float to a bfloat.
_ROUND_TO_BFLOAT = """define hidden bfloat @__truncsfbf2(float %x) {
  %bits = bitcast float %x to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %half = add i32 %odd, 32767
  %sum = add i32 %bits, %half
  %rounded = lshr i32 %sum, 16
  %nan = fcmp uno float %x, %x
  %wide = select i1 %nan, i32 32704, i32 %rounded
  %narrow = trunc i32 %wide to i16
  %value = bitcast i16 %narrow to bfloat
  ret bfloat %value
}"""


def instrumented(text: str, source_lines: list[str]) -> str:
    """Return an LLVM module that exports the symbols that replay.cpp looks up."""
    locations = {number: chain[0] for number, chain in line_chains(text).items()}
    code = "\n".join(_Rewriter(locations).rewrite(text))
    calls = re.findall(r"call (\w+) (@AscendEmulatorCore\w+)\((.*)\)", code)
    declarations = {
        f"declare {result} {name}({', '.join(['i64'] * arguments.count('i64 '))})"
        for result, name, arguments in calls
    }
    tables = _table("vector_kinds", list(VECTOR_KINDS)), _table("source_lines", source_lines)
    return "\n".join([code, _entry(code), _ROUND_TO_BFLOAT, *sorted(declarations), *tables])


def _table(name: str, rows: list[str]) -> str:
    text = "".join(f"{row}\n" for row in rows)
    escaped = text.replace("\n", r"\0A")
    return f'@{name} = constant [{len(text) + 1} x i8] c"{escaped}\\00"'


def _entry(code: str) -> str:
    """Return an entry function that takes the arguments as Triton-Ascend's launcher packs them."""
    [signature] = re.findall(r"define .*@the\.kernel\((.*)\)", code)
    lines, arguments, offset = ["define void @run_block(ptr %packed) {"], [], 0
    for i, type in enumerate(_TYPES.findall(signature)):
        room = 8 if type in ("i64", "double") or type.startswith("ptr") else 4
        offset = -(-offset // room) * room
        lines.append(f"  %at{i} = getelementptr i8, ptr %packed, i64 {offset}")
        lines.append(f"  %a{i} = load {type}, ptr %at{i}, align 1")
        arguments.append(f"{type} %a{i}")
        offset += room
    return "\n".join([*lines, f"  call void @the.kernel({', '.join(arguments)})", "  ret void\n}"])


class _Rewriter:
    """Counts scalar instructions, and reports them before each step that depends on the time."""

    def __init__(self, locations: dict[str, int]) -> None:
        self._locations = locations
        self._source_line = 0  # 0 leaves the replay at the line where it was
        self._integers = self._floats = self._divisions = 0

    def rewrite(self, text: str) -> Iterator[str]:
        for serial, annotated in enumerate(text.splitlines()):
            if annotated.startswith(("attributes", "!", "target")):
                continue
            line = _ANNOTATIONS.sub("", annotated)
            if declared := _CHIP_FUNCTION.match(line):
                yield stand_in(declared[1], declared[2], _TYPES.findall(declared[3]))
            elif found := _INSTRUCTION.match(line):
                location = re.search(r"!dbg !(\d+)", annotated)
                source_line = self._locations.get(location[1], 0) if location else 0
                if source_line not in (0, self._source_line):
                    yield from self._report()
                    self._source_line = source_line
                yield from self._instruction(line, found[1], found[2], f"%added.{serial}")
            else:
                if line.startswith("define"):
                    self._source_line = 0
                yield line

    def _report(self, always: bool = False) -> Iterator[str]:
        if always or self._integers or self._floats or self._divisions:
            yield call("Compute", self._source_line, self._integers, self._floats, self._divisions)
        self._integers = self._floats = self._divisions = 0

    def _instruction(self, line: str, result: str, opcode: str, added: str) -> Iterator[str]:
        if access := _ACCESS.match(line):
            type, pointer, space = access.groups()
            yield from self._report(always=True)
            yield f"  {added} = ptrtoint {pointer} to i64"
            yield call("Access", GLOBAL if space == "1" else BUFFER, int(not result), added)
            if result:  # The library's scalar fallbacks see ones, whatever the data.
                one = "1" if type[0] == "i" else "1.0" if type == "float" else "zeroinitializer"
                yield f"  {result} = freeze {type} {one}"
            return
        if division := _DIVISION.match(line):
            if division[5].startswith("%"):
                self._divisions += 1
                yield from _harmless_division(added, *division.groups())
                return
            self._integers += 3  # a multiplication and shifts
        elif opcode == "fdiv":
            self._divisions += 1
        elif _FLOAT.match(line):
            self._floats += 1
        elif not _FREE.match(line):
            self._integers += 1

        if opcode == "call" and not re.search(r"@llvm\.|SBITSET|\.CTRL|MOVEMASK|MOVEVA", line):
            yield from self._report(always=True)
        elif opcode in ("br", "switch", "ret"):
            yield from self._report()
        elif opcode == "unreachable":
            yield from self._report()
            yield call("Unreachable")
        yield line


def _harmless_division(
    added: str, result: str, opcode: str, type: str, left: str, right: str
) -> Iterator[str]:
    """Divide without trapping. Divisors 0 and -1 give the results of machine/functions.cpp."""
    by_zero = left if opcode.endswith("rem") else -1
    yield f"  {added}.zero = icmp eq {type} {right}, 0"
    yield f"  {added}.minus = icmp eq {type} {right}, {-1 if opcode[0] == 's' else 0}"
    yield f"  {added}.either = or i1 {added}.zero, {added}.minus"
    yield f"  {added}.by = select i1 {added}.either, {type} 1, {type} {right}"
    yield f"  {added}.plain = {opcode} {type} {left}, {added}.by"
    yield f"  {added}.negated = sub {type} 0, {added}.plain"
    yield f"  {added} = select i1 {added}.minus, {type} {added}.negated, {type} {added}.plain"
    yield f"  {result} = select i1 {added}.zero, {type} {by_zero}, {type} {added}"
