"""Writes the programs that machine/ runs: instructions over registers and strided arrays."""

import contextlib
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Union

# "bit" is a boolean packed as one bit, and "i1" is a boolean in a byte. Signless integers are held
# sign-extended.
BITS = {"bit": 1, "i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "u8": 8, "u16": 16, "u32": 32}
BITS |= {"f16": 16, "bf16": 16, "f32": 32, "f64": 64, "f8E4M3FN": 8, "f8E5M2": 8}
# A temporary whose size is known only at run time gets the size of the largest on-chip buffer.
_MOST_ELEMENTS = 256 * 1024


class Unmodelled(Exception):
    """Raised with the name of a feature that a kernel uses and the emulator does not model."""


def is_real(type: str) -> bool:
    return "f" in type


def width(type: str) -> int:
    if type not in BITS:
        raise Unmodelled(f"the type {type}")
    return max(BITS[type] // 8, 1)


@dataclass(frozen=True)
class Register:
    number: int
    type: str = "i64"


Index = int | Register
Scalar = Index | float
Value = Union[Scalar, "Array"]
BLOCK, BLOCKS, VECTOR_ELEMENTS, SCALAR_ELEMENTS = map(Register, range(4))
SCALAR_PIPE, VECTOR_PIPE, LOAD_PIPE, STORE_PIPE, ALL_PIPES = 0, 1, 4, 5, 6  # the compiler's numbers


@dataclass(frozen=True)
class Array:
    """Elements at ``address``, in a ``space`` of machine/program.h. Sizes of 1 broadcast."""

    space: str
    type: str
    address: Scalar
    sizes: tuple[Index, ...] = ()
    strides: tuple[Index, ...] = ()
    offset: Index = 0
    origin: Index = 0

    def permuted(self, dims: Sequence[int]) -> "Array":
        sizes, strides = (tuple(each[dim] for dim in dims) for each in (self.sizes, self.strides))
        return replace(self, sizes=sizes, strides=strides)

    def spread(self, sizes: Sequence[Index], dims: Sequence[int]) -> "Array":
        """Broadcast to ``sizes``, with this array's dimensions at ``dims``."""
        own = dict(zip(dims, self.strides, strict=True))
        strides = tuple(own.get(dim, 0) for dim in range(len(sizes)))
        return replace(self, sizes=tuple(sizes), strides=strides)


def counting(sizes: Sequence[Index], strides: Sequence[Index], offset: Index = 0) -> Array:
    """Return an array in which each element's value is its own offset."""
    return Array("counting", "i64", 0, tuple(sizes), tuple(strides), offset)


def positions(sizes: Sequence[Index], dim: int) -> Array:
    return counting(sizes[dim : dim + 1], [1]).spread(sizes, [dim])


def as_array(value: Value) -> Array:
    if isinstance(value, Array):
        return value
    type = (
        value.type if isinstance(value, Register) else "f64" if isinstance(value, float) else "i64"
    )
    return Array("register", type, value)


def in_memory(value: Value) -> bool:
    return isinstance(value, Array) and value.space not in ("register", "counting")


class Program:
    """Instructions take the result first, and then:

    - ``scalar``, ``map``: the function's inputs, as registers or as arrays.
    - ``load``: an element, which the kernel's own scalar code reads.
    - ``update``: as ``map``, but the result's old value is the first input.
    - ``reduce``, ``scan``: an array and an axis. A reduction keeps that axis, with size 1.
    - ``sort``: an array, which is sorted along its last axis.
    - ``matmul``: two factors and an addend.
    - ``gather``: an element, offsets from it, a mask, and what to take where that is false.
    - ``scatter``: the same, but with the function's further inputs last.

    These have no result:

    - ``print``: the three numbers of the program, whether in hexadecimal, and the values.
    - ``atomically``: whether the accesses from here on are parts of an atomic operation.
    - ``operation``: the pipe that runs what follows, as one operation. Its text is its source line.
    - ``set_flag``, ``wait_flag``: the pipe that sets a flag, the one that waits, and its number.
    - ``barrier``: the pipe that finishes its earlier operations first.
    """

    def __init__(self, stage: str, buffer_bytes: int = 0) -> None:
        self._header = stage, buffer_bytes
        self.why_not_final = ""
        self._initial = [0] * 4
        self._constants: dict[int, int] = {}
        self._parameters: list[str] = []
        self._instructions: list[str] = []
        self._argument_bytes = self._scratch_top = self._scratch_bytes = 0

    def __str__(self) -> str:
        lists = self._initial, self._parameters, self._instructions
        header = *self._header, self._scratch_bytes, _quoted(self.why_not_final)
        lines = [*header, *(x for xs in lists for x in (len(xs), *xs))]
        return "\n".join(map(str, lines))

    def emit(self, opcode: str, text: str, *operands: Value) -> None:
        if opcode in ("map", "update") and {len(as_array(x).sizes) for x in operands} - {
            0,
            len(as_array(operands[0]).sizes),
        }:
            raise Unmodelled(f"{text} of blocks that differ in rank")
        words = [opcode, _quoted(text), len(operands)]
        for array in map(as_array, operands):
            places = array.origin, array.address, array.offset
            words += [array.space, array.type, *map(self._number, places)]
            for each in array.sizes, array.strides:
                words += [len(each), *map(self._number, each)]
        self._instructions.append(" ".join(map(str, words)))

    def _number(self, scalar: Scalar) -> int:
        if isinstance(scalar, Register):
            return scalar.number
        bits = (
            struct.pack("d", scalar)
            if isinstance(scalar, float)
            else struct.pack("Q", scalar % 2**64)
        )
        (lane,) = struct.unpack("q", bits)
        if lane not in self._constants:
            self._constants[lane] = len(self._initial)
            self._initial.append(lane)
        return self._constants[lane]

    # Registers

    def register(self, type: str = "i64") -> Register:
        self._initial.append(0)
        return Register(len(self._initial) - 1, type)

    def parameter(self, type: str) -> Register:
        """Declare the next argument, at the offset where Triton-Ascend's launcher packs it."""
        room = max(width(type), 4)
        offset = -(-self._argument_bytes // room) * room
        self._argument_bytes = offset + room
        target = self.register(type)
        self._parameters.append(f"{target.number} {type} {offset}")
        return target

    def scalar(self, function: str, type: str, *inputs: Scalar) -> Register:
        result = self.register(type)
        self.emit("scalar", function, result, *inputs)
        return result

    def add(self, *terms: Index) -> Index:
        total: Index = sum(term for term in terms if isinstance(term, int))
        for term in terms:
            if isinstance(term, Register):
                total = term if total == 0 else self.scalar("add", "i64", total, term)
        return total

    def multiply(self, *factors: Index) -> Index:
        product: Index = math.prod(factor for factor in factors if isinstance(factor, int))
        for factor in factors:
            if isinstance(factor, Register) and product != 0:
                product = factor if product == 1 else self.scalar("mul", "i64", product, factor)
        return product

    def assign(self, targets: Sequence[Register], values: Sequence[Scalar]) -> None:
        """Set all targets at once, so that a value may also be a target."""
        moves = [(to, value) for to, value in zip(targets, values, strict=True) if to != value]
        changed = {to.number for to, _ in moves}
        staged = [
            self.scalar("same", value.type, value)
            if isinstance(value, Register) and value.number in changed
            else value
            for _, value in moves
        ]
        for (to, _), value in zip(moves, staged, strict=True):
            self.emit("scalar", "same", to, value)

    def count(self, counter: Register, elements: Index) -> None:
        if elements != 0:
            self.emit("scalar", "add", counter, counter, elements)

    # Control

    def label(self) -> Register:
        return self.register()

    def place(self, label: Register) -> None:
        self._initial[label.number] = len(self._instructions)

    def jump(self, label: Register, condition: Scalar = 1) -> None:
        self.emit("jump", "same", condition, label)

    def branch(self, condition: Scalar, otherwise: Register) -> None:
        """Continue if the condition holds, and jump to `otherwise` if not."""
        self.jump(otherwise, self.scalar("icmp_eq", "i64", condition, 0))

    def require(self, condition: Scalar, failure: str) -> None:
        self.emit("require", failure, condition)

    @contextlib.contextmanager
    def atomically(self) -> Iterator[None]:
        self.emit("atomically", "", 1)
        yield
        self.emit("atomically", "", 0)

    @contextlib.contextmanager
    def loop(self, start: Scalar, stop: Scalar, step: Scalar) -> Iterator[Register]:
        index, again, done = self.scalar("same", "i64", start), self.label(), self.label()
        self.place(again)
        self.jump(done, self.scalar("icmp_sge", "i64", index, stop))
        yield index
        self.emit("scalar", "add", index, index, step)
        self.jump(again)
        self.place(done)

    # Arrays

    def dense_strides(self, sizes: Sequence[Index]) -> tuple[Index, ...]:
        return tuple(self.multiply(*sizes[dim + 1 :]) for dim in range(len(sizes)))

    def allocate(self, type: str, sizes: Sequence[Index]) -> Array:
        """Allocate a new array in scratch memory, for one point in the program."""
        count = self.multiply(*sizes)
        if isinstance(count, Register):
            self.require(
                self.scalar("icmp_ule", "i1", count, _MOST_ELEMENTS), "a block is too large"
            )
            count = _MOST_ELEMENTS
        address = self._scratch_top
        self._scratch_top += -(-count * width(type) // 8) * 8
        self._scratch_bytes = max(self._scratch_bytes, self._scratch_top)
        return Array("scratch", type, address, tuple(sizes), self.dense_strides(sizes))

    @contextlib.contextmanager
    def temporaries(self) -> Iterator[None]:
        """Free, at the end of the block, the arrays that were allocated inside it."""
        top = self._scratch_top
        yield
        self._scratch_top = top

    def apply(self, function: str, type: str, *inputs: Value) -> Value:
        """Return a new array of the function's values, or a register if no input is an array."""
        arrays = [each for each in inputs if isinstance(each, Array)]
        if not arrays:
            return self.scalar(function, type, *(as_array(each).address for each in inputs))
        result = self.allocate(type, max((array.sizes for array in arrays), key=len))
        self.emit("map", function, result, *inputs)
        return result

    def copy(self, target: Array, source: Value) -> Array:
        if in_memory(source) and as_array(source).type == target.type:
            self.emit("map", "same", as_bits(target), as_bits(as_array(source)))
        else:
            self.emit("map", "same", target, source)
        return target

    def clone(self, array: Array) -> Array:
        return self.copy(self.allocate(array.type, array.sizes), array)

    def stored(self, array: Array) -> Array:
        return array if in_memory(array) else self.clone(array)

    def load(self, element: Array) -> Register:
        result = self.register(element.type)
        self.emit("map", "same", result, element)
        return result

    def scalar_load(self, element: Array) -> Register:
        result = self.register(element.type)
        self.emit("load", "same", result, element)
        self.count(SCALAR_ELEMENTS, 1)
        return result

    def slice(
        self, array: Array, starts: Sequence[Index], sizes: Sequence[Index], steps: Sequence[Index]
    ) -> Array:
        offset = self.add(array.offset, *map(self.multiply, starts, array.strides))
        strides = tuple(map(self.multiply, steps, array.strides))
        return replace(array, offset=offset, sizes=tuple(sizes), strides=strides)

    def narrow(self, array: Array, dim: int, start: Index, size: Index, step: Index = 1) -> Array:
        rank = len(array.sizes)
        starts: list[Index] = [0] * rank
        steps: list[Index] = [1] * rank
        sizes = list(array.sizes)
        starts[dim], sizes[dim], steps[dim] = start, size, step
        return self.slice(array, starts, sizes, steps)

    def flipped(self, array: Array, dim: int) -> Array:
        return self.narrow(array, dim, self.add(array.sizes[dim], -1), array.sizes[dim], -1)

    def element(self, array: Array, indices: Sequence[Index] = ()) -> Array:
        return self.slice(array, indices, (), ())

    def gather_along(self, out: Array, source: Array, indices: Array, dim: int) -> None:
        """Gather along `dim`. An index out of range, as in a masked lane, gives any element."""
        inside = self.apply("umin", "i64", indices, self.add(source.sizes[dim], -1))
        others = counting(out.sizes, [*source.strides[:dim], 0, *source.strides[dim + 1 :]])
        along = self.apply("mul", "i64", inside, source.strides[dim])
        offsets = self.apply("add", "i64", along, others)
        self.emit("gather", "same", as_bits(out), as_bits(self.element(source)), offsets, 1, 0)

    def scan(self, function: str, out: Array, source: Array, dim: int, reverse: bool) -> None:
        if reverse:
            out, source = self.flipped(out, dim), self.flipped(source, dim)
        self.emit("scan", function, out, source, dim)


def _quoted(text: str) -> str:
    """Quote the text so that C++'s std::quoted can read it."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def as_bits(array: Array) -> Array:
    """Return a view of the same memory as integers, so that no conversion changes the bits."""
    return replace(array, type=f"i{BITS[array.type]}") if is_real(array.type) else array
