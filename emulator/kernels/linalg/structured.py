"""The linalg dialect. A body is translated once, for whole arrays in place of its scalars."""

import re
from collections.abc import Sequence

from ascend_emulator.kernels.linalg.elementwise import NAMES, splat
from ascend_emulator.kernels.linalg.translation import Translation, handles
from ascend_emulator.kernels.mlir import Operation
from ascend_emulator.kernels.program import (
    VECTOR_ELEMENTS,
    Array,
    Index,
    Unmodelled,
    Value,
    as_array,
    positions,
)

# These reductions need no special handling of the sign, so one instruction runs each of them.
_PLAIN_REDUCTIONS = re.compile(r"arith\.((add|mul)[if]|(and|or|xor|maxs|mins)i|m..(imum|num)f)")


def _deliver(
    translation: Translation, operation: Operation, outs: Sequence[Array], values: Sequence[Value]
) -> list[Array]:
    """Write to memrefs, or return tensors."""
    if not operation.results:
        return list(map(translation.program.copy, outs, values))
    arrays = [
        value if as_array(value).sizes else splat(value, out)
        for out, value in zip(outs, values, strict=True)
    ]
    return [as_array(each) for each in arrays]


@handles("linalg.fill")
def _fill(translation: Translation, operation: Operation, value: Value, out: Array) -> list[Array]:
    return _deliver(translation, operation, [out], [value])


@handles("linalg.broadcast")
def _broadcast(
    translation: Translation, operation: Operation, array: Array, out: Array
) -> list[Array]:
    kept = [dim for dim in range(len(out.sizes)) if dim not in operation.numbers("dimensions")]
    return _deliver(translation, operation, [out], [array.spread(out.sizes, kept)])


@handles("linalg.transpose")
def _transpose(
    translation: Translation, operation: Operation, array: Array, out: Array
) -> list[Array]:
    return _deliver(
        translation, operation, [out], [array.permuted(operation.numbers("permutation"))]
    )


@handles("linalg.matmul", "linalg.batch_matmul")
def _matmul(
    translation: Translation, operation: Operation, left: Array, right: Array, out: Array
) -> list[Array]:
    result = translation.program.allocate(out.type, out.sizes)
    translation.program.emit("matmul", "same", result, left, right, out)
    return _deliver(translation, operation, [out], [result])


@handles("linalg.generic", "linalg.map", "hfusion.cast")
def _generic(translation: Translation, operation: Operation, *operands: Value) -> list[Array]:
    if "reduction" in operation.attribute("iterator_types", r"\[.*?\]"):
        raise Unmodelled("linalg.generic with a reduction")
    domain = as_array(operands[-1]).sizes
    arguments = list(operands)
    for i, dims in enumerate(re.findall(r"affine_map<\(.*?\) -> \((.*?)\)>", operation.attributes)):
        if not re.fullmatch(r"((d\d+|0)(, |$))*", dims):
            raise Unmodelled(f"the indexing map ({dims})")
        used = {dim: int(word[1:]) for dim, word in enumerate(dims.split(", ")) if word[:1] == "d"}
        arguments[i] = (
            as_array(operands[i]).permuted(list(used)).spread(domain, list(used.values()))
        )
    translation.domain = domain
    values = translation.run(operation.body, arguments[: len(operation.body.arguments)])
    return _deliver(
        translation, operation, [as_array(out) for out in operands[-len(values) :]], values
    )


@handles("linalg.index")
def _index(translation: Translation, operation: Operation) -> Array:
    return positions(translation.domain, int(operation.attribute("dim", r"\d+")))


@handles("linalg.reduce")
def _reduce(translation: Translation, operation: Operation, *operands: Array) -> list[Array]:
    count, dims = len(operands) // 2, operation.numbers("dimensions")
    arrays, initial = list(operands[:count]), operands[count:]
    for dim in dims:
        arrays = _reduce_along(translation, operation, arrays, dim)
    kept = [dim for dim in range(len(arrays[0].sizes)) if dim not in dims]
    values: Sequence[Value] = [each.permuted(kept) for each in arrays]
    if translation.empty.isdisjoint(initial):
        values = translation.run(operation.body, [*values, *initial])
    return _deliver(translation, operation, initial, values)


def _reduce_along(
    translation: Translation, operation: Operation, arrays: list[Array], dim: int
) -> list[Array]:
    program, steps = translation.program, operation.body.operations
    if len(steps) == 2 and _PLAIN_REDUCTIONS.fullmatch(steps[0].name) and arrays[0].type != "i1":
        [array] = arrays
        out = program.allocate(array.type, program.narrow(array, dim, 0, 1).sizes)
        program.count(VECTOR_ELEMENTS, program.multiply(*array.sizes))
        program.emit("reduce", NAMES[steps[0].name.removeprefix("arith.")], out, array, dim)
        return [out]

    # Neighbours are combined in pairs, so that the order of the elements is kept.
    def parts(start: int, size: Index, step: int = 1) -> list[Array]:
        return [program.narrow(array, dim, start, size, step) for array in arrays]

    def combine(earlier: list[Array], later: list[Array]) -> list[Array]:
        return list(map(as_array, translation.run(operation.body, [*later, *earlier])))

    size = arrays[0].sizes[dim]
    if not isinstance(size, int):
        raise Unmodelled("a reduction of its own over a partial block")
    if size == 1:
        return arrays
    pairs = combine(parts(0, size // 2, 2), parts(1, size // 2, 2))
    reduced = _reduce_along(translation, operation, pairs, dim)
    return combine(reduced, parts(size - 1, 1)) if size % 2 else reduced
