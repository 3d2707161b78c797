"""Making, viewing and copying tensors and memrefs."""

from collections.abc import Sequence
from dataclasses import replace

from ascend_emulator.kernels import arithmetic
from ascend_emulator.kernels.linalg.elementwise import splat
from ascend_emulator.kernels.linalg.translation import Translation, handles
from ascend_emulator.kernels.mlir import Operation, Type
from ascend_emulator.kernels.program import (
    SCALAR_ELEMENTS,
    Array,
    Index,
    Program,
    Unmodelled,
    Value,
    as_array,
    is_real,
    width,
)

_DYNAMIC = -(2**63)


@handles("tensor.empty", "bufferization.alloc_tensor", "memref.alloc", "memref.alloca")
def _allocate(translation: Translation, operation: Operation, *sizes: Index) -> Array:
    array = translation.allocate(operation.result_types[0], sizes)
    if operation.result_types[0].kind == "tensor":
        translation.empty.add(array)
    return array


@handles("tensor.splat")
def _splat(translation: Translation, operation: Operation, value: Value) -> Array:
    return splat(value, translation.allocate(operation.result_types[0]))


@handles("tensor.from_elements")
def _from_elements(translation: Translation, operation: Operation, *values: Value) -> Array:
    program, array = translation.program, translation.allocate(operation.result_types[0])
    for offset, value in enumerate(values):
        program.copy(replace(program.element(array), offset=offset), value)
    return array


@handles("tensor.cast", "memref.cast", "memref.memory_space_cast", "bufferization.to_tensor")
def _alias(translation: Translation, operation: Operation, array: Array) -> Array:
    return array


@handles("bufferization.to_memref", "bufferization.to_buffer", "bufferization.clone")
def _clone(translation: Translation, operation: Operation, array: Array) -> Array:
    return translation.program.clone(array)


@handles("tensor.dim", "memref.dim")
def _dim(translation: Translation, operation: Operation, array: Array, dim: int) -> Index:
    return array.sizes[dim]


@handles("memref.extract_aligned_pointer_as_index")
def _address(translation: Translation, operation: Operation, array: Array) -> Value:
    return array.address


@handles("memref.extract_strided_metadata")
def _layout(translation: Translation, operation: Operation, array: Array) -> list[Value]:
    return [
        replace(array, offset=0, sizes=(), strides=()),
        array.offset,
        *array.sizes,
        *array.strides,
    ]


@handles("hivm.hir.pointer_cast")
def _from_address(
    translation: Translation, operation: Operation, address: Index, size: Index = 1
) -> Array:
    return Array(
        "global", operation.result_types[0].element, address, (size,), (1,), origin=address
    )


def _slice_of(operation: Operation, dynamic: Sequence[Index]) -> list[tuple[Index, ...]]:
    """Return the offsets, sizes and strides of a slice."""
    given = iter(dynamic)
    lists = (operation.numbers(f"static_{part}") for part in ("offsets", "sizes", "strides"))
    return [tuple(next(given) if n == _DYNAMIC else n for n in numbers) for numbers in lists]


@handles("memref.reinterpret_cast")
def _reinterpret(
    translation: Translation, operation: Operation, array: Array, *dynamic: Index
) -> Array:
    [offset], sizes, strides = _slice_of(operation, dynamic)
    return replace(array, offset=offset, sizes=sizes, strides=strides)


def _sliced(
    program: Program, operation: Operation, array: Array, dynamic: Sequence[Index], type: Type
) -> Array:
    starts, sizes, steps = _slice_of(operation, dynamic)
    if array.space != "global" and dynamic:
        for start, size, step, whole in zip(starts, sizes, steps, array.sizes, strict=True):
            last = program.add(start, program.multiply(program.add(size, -1), step))
            inside = program.scalar(
                "icmp_ult", "i1", program.scalar("umax", "i64", start, last), whole
            )
            empty = program.scalar("icmp_eq", "i1", program.multiply(*sizes), 0)
            program.require(program.scalar("or", "i1", inside, empty), "a slice leaves its block")
    view = _with_other_ones(program.slice(array, starts, sizes, steps), type.shape)
    assert view is not None
    return view


@handles("memref.subview", "tensor.extract_slice")
def _subview(
    translation: Translation, operation: Operation, array: Array, *dynamic: Index
) -> Array:
    return _sliced(translation.program, operation, array, dynamic, operation.result_types[0])


def _writable(translation: Translation, operation: Operation, tensor: Array) -> Array:
    """Return the second operand, or a copy of it if anything else reads it."""
    reusable = translation.may_overwrite(operation.operands[1])
    return tensor if reusable else translation.program.clone(tensor)


@handles("tensor.insert_slice")
def _insert_slice(
    translation: Translation, operation: Operation, part: Array, whole: Array, *dynamic: Index
) -> Array:
    program, whole = translation.program, _writable(translation, operation, whole)
    program.copy(_sliced(program, operation, whole, dynamic, operation.operand_types[0]), part)
    return whole


@handles("tensor.concat")
def _concatenate(translation: Translation, operation: Operation, *parts: Array) -> Array:
    program, whole = translation.program, translation.allocate(operation.result_types[0])
    dim = int(operation.attribute("dim", r"\d+"))
    for i, part in enumerate(parts):
        start = program.add(*(before.sizes[dim] for before in parts[:i]))
        program.copy(program.narrow(whole, dim, start, part.sizes[dim]), part)
    return whole


def _with_other_ones(array: Array, shape: Sequence[int | None]) -> Array | None:
    """Return the array in `shape` if only dimensions of size 1 differ, and otherwise None."""
    dims = [dim for dim, size in enumerate(array.sizes) if size != 1]
    places = [dim for dim, size in enumerate(shape) if size != 1]
    if len(shape) == len(array.sizes) and len(dims) < len(places) and None in shape:
        return array
    sizes: list[Index] = [1] * len(shape)
    for dim, place in zip(dims, places, strict=False):
        sizes[place] = array.sizes[dim]
    fits = len(dims) == len(places) and all(
        shape[place] in (None, sizes[place]) for place in places
    )
    return array.permuted(dims).spread(sizes, places) if fits else None


@handles("tensor.reshape", "tensor.expand_shape", "tensor.collapse_shape")
@handles("memref.reshape", "memref.expand_shape", "memref.collapse_shape")
def _reshape(translation: Translation, operation: Operation, array: Array, *_: Value) -> Array:
    program, type = translation.program, operation.result_types[0]
    if view := _with_other_ones(array, type.shape):
        return view
    sizes = tuple(size for size in type.shape if size is not None)
    dense = array.strides == program.dense_strides(array.sizes)
    if sizes != type.shape or (type.kind == "memref" and not dense):
        raise Unmodelled(f"{operation.name} of a strided or partial block")
    array = array if dense else program.clone(array)
    return replace(array, sizes=sizes, strides=program.dense_strides(sizes))


def _element(program: Program, array: Array, indices: Sequence[Index]) -> Array:
    program.count(SCALAR_ELEMENTS, 1)
    for index, size in zip(indices, array.sizes, strict=True):
        if isinstance(index, Array):
            raise Unmodelled("indexing in the body of a structured operation")
        if array.space != "global":
            program.require(
                program.scalar("icmp_ult", "i1", index, size), "an index leaves its block"
            )
    return program.element(array, indices)


@handles("tensor.extract", "memref.load")
def _load(translation: Translation, operation: Operation, array: Array, *indices: Index) -> Value:
    return translation.program.load(_element(translation.program, array, indices))


@handles("tensor.insert", "memref.store")
def _store(
    translation: Translation, operation: Operation, value: Value, array: Array, *indices: Index
) -> Array:
    array = _writable(translation, operation, array) if operation.results else array
    translation.program.copy(_element(translation.program, array, indices), value)
    return array


def atomic(kind: str, type: str) -> tuple[str, str]:
    """Return the function of an atomic operation, and the type in which it accesses memory."""
    functions = {"xchg": "second", "cas": "swap_if"}
    if is_real(type) and kind in ("add", "fadd", "max", "min"):
        return {"max": "maximum", "min": "minimum"}.get(kind, "fadd"), type
    if kind in ("umax", "umin") and type != "i64":
        return kind, f"u{8 * width(type)}"
    return (functions | {"max": "smax", "min": "smin"}).get(kind, kind), type


def _update(program: Program, kind: str, target: Array, *inputs: Array) -> None:
    function, type = atomic(kind, target.type)
    if type != target.type:
        inputs = tuple(as_array(arithmetic.unsigned(program, target.type, each)) for each in inputs)
    program.emit("update", function, replace(target, type=type), *inputs)


@handles("memref.copy", "bufferization.materialize_in_destination", "linalg.copy")
@handles("hivm.hir.store", "hfusion.store", "hfusion.atomic_rmw", "hfusion.atomic_xchg")
def _copy(
    translation: Translation, operation: Operation, source: Array, target: Array, *mask: Array
) -> Array:
    if mask:  # of an exchange
        source = as_array(translation.program.apply("select", target.type, *mask, source, target))
    if operation.operand_types[1].kind == "tensor":
        return source
    kind = "xchg" if operation.name.endswith("xchg") else operation.choice("atomic_kind")
    if kind in ("", "none"):
        translation.program.copy(target, source)
    else:
        _update(translation.program, kind, target, source)
    return target


@handles("hfusion.atomic_cas")
def _compare_and_swap(
    translation: Translation, operation: Operation, expected: Array, value: Array, target: Array
) -> Array:
    old = translation.program.clone(target)
    _update(translation.program, "cas", target, value, expected)
    return old
