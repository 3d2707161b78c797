"""Loops, branches and inlined functions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ascend_emulator.kernels.linalg.translation import Translation, handles
from ascend_emulator.kernels.mlir import Block, Operation, Type
from ascend_emulator.kernels.program import Array, Index, Register, Value


class Variables:
    """Storage for the values that merge where control flow joins."""

    def __init__(self, translation: Translation, types: Sequence[Type]) -> None:
        self._translation, self._types = translation, types
        self.values: list[Any] = [None] * len(types)

    def assign(self, values: Sequence[Any]) -> None:
        program = self._translation.program
        for i, (type, value) in enumerate(zip(self._types, values, strict=True)):
            self.values[i] = self.values[i] or self._make(type, value)
        entries = list(zip(self._types, self.values, values, strict=True))

        # Tensors come first, because their strides may be in registers that are about to change.
        copies = [
            (to, value) for type, to, value in entries if type.kind == "tensor" and to != value
        ]
        overwritten = {to.address for to, _ in copies}
        staged = [
            program.clone(value) if value.address in overwritten else value for _, value in copies
        ]
        for (to, _), value in zip(copies, staged, strict=True):
            program.copy(to, value)

        scalars = [(to, value) for type, to, value in entries if type.kind != "tensor"]
        program.assign(
            [x for to, _ in scalars for x in _fields(to)],
            [x for _, value in scalars for x in _fields(value)],
        )

    def _make(self, type: Type, first: Any) -> Value:
        program = self._translation.program
        if type.kind == "scalar":
            return program.register(type.element)
        if type.kind == "tensor":
            return self._translation.allocate(type)
        sizes = tuple(program.register() if size is None else size for size in type.shape)
        strides = tuple(program.register() for _ in sizes)
        address, offset, origin = (program.register() for _ in range(3))
        return replace(
            first, address=address, sizes=sizes, strides=strides, offset=offset, origin=origin
        )


def _fields(value: Any) -> list[Any]:
    if isinstance(value, Array):
        return [value.address, value.offset, value.origin, *value.sizes, *value.strides]
    return [value]


@handles("scf.for")
def _for(
    translation: Translation,
    operation: Operation,
    start: Index,
    stop: Index,
    step: Index,
    *initial: Value,
) -> list[Value]:
    carried = Variables(translation, operation.result_types)
    for i, name in enumerate(operation.operands[3:]):
        if operation.result_types[i].kind == "tensor" and translation.may_overwrite(name):
            carried.values[i] = initial[i]
    carried.assign(initial)
    with translation.program.loop(start, stop, step) as index:
        carried.assign(translation.run(operation.body, [index, *carried.values], owned=True))
    return carried.values


@handles("scf.while")
def _while(translation: Translation, operation: Operation, *initial: Value) -> list[Value]:
    program = translation.program
    again, done = program.label(), program.label()
    tested = Variables(translation, operation.operand_types)
    passed = Variables(translation, operation.result_types)
    tested.assign(initial)
    program.place(again)
    condition, *values = translation.run(operation.body, tested.values)
    assert not isinstance(condition, Array)
    passed.assign(values)
    program.branch(condition, done)
    tested.assign(translation.run(operation.regions[1][0], passed.values, owned=True))
    program.jump(again)
    program.place(done)
    return passed.values


@handles("scf.if")
def _if(translation: Translation, operation: Operation, condition: Index) -> list[Value]:
    program = translation.program
    otherwise, done = program.label(), program.label()
    results = Variables(translation, operation.result_types)
    program.branch(condition, otherwise)
    results.assign(translation.run(operation.body))
    program.jump(done)
    program.place(otherwise)
    for block in operation.regions[1]:
        results.assign(translation.run(block))
    program.place(done)
    return results.values


def select(translation: Translation, type: Type, condition: Any, yes: Value, no: Value) -> Value:
    """Choose between two memrefs."""
    done, chosen = translation.program.label(), Variables(translation, [type])
    chosen.assign([yes])
    translation.program.jump(done, condition)
    chosen.assign([no])
    translation.program.place(done)
    return chosen.values[0]


@handles("scope.scope", "scf.execute_region")
def _scope(translation: Translation, operation: Operation) -> list[Value]:
    return _run_region(translation, operation.regions[0], [])


def inline(
    translation: Translation, function: Operation, arguments: Sequence[Value]
) -> list[Value]:
    outer, translation.values = translation.values, {}
    results = _run_region(translation, function.regions[0], arguments)
    translation.values = outer
    return results


def _run_region(
    translation: Translation, blocks: list[Block], arguments: Sequence[Value]
) -> list[Value]:
    if len(blocks) == 1:
        return translation.run(blocks[0], arguments)

    program = translation.program
    exits = (block.operations[-1] for block in blocks if not block.operations[-1].successors)
    entries: dict[str, tuple[Register, Variables]] = {
        block.name: (program.label(), Variables(translation, list(block.arguments.values())))
        for block in blocks
    }
    entries["exit"] = program.label(), Variables(translation, next(exits).operand_types)

    def go_to(name: str, values: Sequence[Value]) -> None:
        label, variables = entries[name]
        variables.assign(values)
        program.jump(label)

    go_to(blocks[0].name, arguments)
    for block in blocks:
        label, variables = entries[block.name]
        program.place(label)
        values = translation.run(block, variables.values)
        *taken, last = block.operations[-1].successors or ["exit"]
        if taken:
            count = block.operations[-1].numbers("operandSegmentSizes")[1]
            condition, otherwise = values[0], program.label()
            assert not isinstance(condition, Array)
            program.branch(condition, otherwise)
            go_to(taken[0], values[1 : 1 + count])
            program.place(otherwise)
            values = values[1 + count :]
        go_to(last, values)
    program.place(entries["exit"][0])
    return entries["exit"][1].values


# Compiler hints, and synchronization of pipes that the emulator runs in order anyway.
@handles("annotation", "gpu.barrier", "llvm.intr.assume", "memref.dealloc", "hivm.hir.pipe_barrier")
@handles(
    "hivm.hir.create_sync_block_lock", "hivm.hir.sync_block_lock", "hivm.hir.sync_block_unlock"
)
def _ignore(translation: Translation, operation: Operation, *operands: Value) -> list[Value]:
    return [0] * len(operation.results)
