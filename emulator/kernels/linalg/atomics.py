"""Finds the operations that make up an atomic, for the race check."""

from collections.abc import Iterator

from ascend_emulator.kernels.mlir import Block, Operation

_READS = "memref.copy", "memref.load"


def parts_of_atomics(module: Block) -> Iterator[Operation]:
    """Yield each atomic, and the plain read before it by which the IR gets the old value."""
    roots: dict[str, str] = {}  # maps each view to the argument that it views
    last_read = None
    for operation in module.walk():
        operands = [roots.get(name, name) for name in operation.operands]
        if operation.name in _READS:
            last_read = operation, operands[0]
        elif operation.name.startswith("memref.") and operands and operation.results:
            roots[operation.results[0]] = operands[0]
        elif _is_atomic(operation):
            if last_read and last_read[1] in operands:
                yield last_read[0]
            yield operation
            last_read = None


def _is_atomic(operation: Operation) -> bool:
    return (
        "atomic" in operation.name
        or operation.choice("atomic_kind") not in ("", "none")
        or "__builtin_indirect_atomic" in operation.attributes
    )
