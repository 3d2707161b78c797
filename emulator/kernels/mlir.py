"""Reads MLIR's generic form, which has one operation to a line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ascend_emulator.kernels.program import Unmodelled

_OPERATION = re.compile(r'(?:(%.+?) = )?"([\w.]+)"\((.*?)\)(?:\[(\^.*?)\])?(.*)')
_SHAPED = re.compile(r"(tensor|memref)<((?:[\d?]+x)*)(\w+)[,>]")


@dataclass(frozen=True)
class Type:
    kind: str  # "scalar", "tensor" or "memref"
    element: str
    shape: tuple[int | None, ...] = ()


@dataclass
class Block:
    name: str = ""
    arguments: dict[str, Type] = field(default_factory=dict)
    operations: list["Operation"] = field(default_factory=list)

    def walk(self) -> Iterator["Operation"]:
        for operation in self.operations:
            yield operation
            for region in operation.regions:
                for block in region:
                    yield from block.walk()


@dataclass
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    regions: list[list[Block]]
    attributes: str
    operand_types: list[Type]
    result_types: list[Type]

    @property
    def body(self) -> Block:
        return self.regions[0][0]

    def attribute(self, name: str, pattern: str = r"[^,}]+") -> str:
        """Return the attribute's text, or the pattern's group in it. Empty if it is absent."""
        found = re.search(rf"\b{name} = (?:{pattern})", self.attributes)
        return "" if not found else found[1] if found.groups() else found[0].split(" = ", 1)[1]

    def text(self, name: str) -> str:
        """Return a string attribute, decoding the hexadecimal escapes that MLIR writes."""
        written = self.attribute(name, r'"(.*?)"').replace("\\\\", "\\5C").encode()
        bytes_ = re.sub(rb"\\(..)", lambda found: bytes.fromhex(found[1].decode()), written)
        return bytes_.decode(errors="replace")

    def choice(self, name: str) -> str:
        return self.attribute(name, r"#[\w.]+<(\w+)>")

    def numbers(self, name: str) -> list[int]:
        return [int(n) for n in re.findall(r"-?\d+", self.attribute(name, r"array<i\d+(.*?)>"))]


def parse(text: str) -> Block:
    """Return the body of the module."""
    lines = (line.strip() for line in text.splitlines() if line.strip())
    return _operation(next(lines), lines).body


def _operation(line: str, lines: Iterator[str]) -> Operation:
    match = _OPERATION.fullmatch(line)
    if not match:
        raise Unmodelled(f"the line {line}")
    rest, regions = match[5], []
    while line.endswith("{"):
        region, line = _region(lines)
        regions.append(region)
    if regions:
        rest += line
    attributes, _, signature = rest.rpartition(" : (")
    operand_types, _, result_types = signature.partition(") -> ")
    results = []
    for name, count in re.findall(r"(%[\w.$-]+)(?::(\d+))?", match[1] or ""):
        results += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    operands, successors = _split(match[3]), _split(match[4] or "")
    types = (
        [_type(each) for each in _split(part.strip("()"))] for part in (operand_types, result_types)
    )
    return Operation(match[2], results, operands, successors, regions, attributes, *types)


def _region(lines: Iterator[str]) -> tuple[list[Block], str]:
    """Parse a region. Return its blocks, and the line that ends it."""
    blocks: list[Block] = []
    while not (line := next(lines)).startswith("}"):
        if header := re.match(r"(\^\w+)(?:\((.*)\))?:", line):
            arguments = (each.split(": ", 1) for each in _split(header[2] or ""))
            blocks.append(Block(header[1], {name: _type(type) for name, type in arguments}))
        else:
            blocks = blocks or [Block()]
            blocks[-1].operations.append(_operation(line, lines))
    return blocks, line


def _split(text: str) -> list[str]:
    """Split at the commas outside angle brackets."""
    parts, depth = [""], 0
    for piece in re.split(r"(->|[<>,])", text):
        depth += (piece == "<") - (piece == ">")
        if piece == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part]


def _type(text: str) -> Type:
    shaped = _SHAPED.match(text)
    kind, sizes, element = shaped.groups() if shaped else ("scalar", "", text)
    element = re.sub(r"^[su]i", "i", element.replace("index", "i64"))
    return Type(kind, element, tuple(None if n == "?" else int(n) for n in sizes.split("x")[:-1]))
