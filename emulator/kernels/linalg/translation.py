"""Walks MLIR, and hands each operation to the function that is registered for it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ascend_emulator.kernels.linalg.atomics import parts_of_atomics
from ascend_emulator.kernels.mlir import Block, Type
from ascend_emulator.kernels.program import Array, Index, Program, Unmodelled, Value

# A handler takes the translation, the operation and its operands, and returns one result or a list.
Handler = Callable[..., Any]
AnyHandler = TypeVar("AnyHandler", bound=Handler)
HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[AnyHandler], AnyHandler]:
    """Register a handler. Each name is that of an operation or of a whole dialect."""

    def register(handler: AnyHandler) -> AnyHandler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class Translation:
    """The state of one translation. A tensor is an array that is never written after creation."""

    def __init__(self, program: Program, module: Block) -> None:
        self.program = program
        self.functions = {
            each.attribute("sym_name", r'"(.*?)"'): each for each in module.operations
        }
        self.values: dict[str, Value] = {}
        self.program_id: list[Value] = []
        # The iteration sizes inside a structured operation's body, which is translated for all its
        # elements at once.
        self.domain: tuple[Index, ...] = ()
        self.empty: set[Array] = set()  # tensors that give a shape and no values
        # Tensors with memory of their own, made in the current block, whose only use is there.
        self._reusable: set[str] = set()
        self._parts_of_atomics = set(map(id, parts_of_atomics(module)))

    def run(
        self, block: Block, arguments: Sequence[Value] = (), owned: bool = False
    ) -> list[Value]:
        """Translate all operations but the terminator, and return the terminator's operands.

        With ``owned``, the block may write to its arguments.
        """
        self.values.update(zip(block.arguments, arguments, strict=True))
        uses = Counter(name for each in block.walk() for name in each.operands)
        outer, self._reusable = (
            self._reusable,
            {name for name in block.arguments if owned and uses[name] == 1},
        )
        *operations, terminator = block.operations
        for operation in operations:
            handler = HANDLERS.get(operation.name) or HANDLERS.get(operation.name.split(".")[0])
            if handler is None:
                raise Unmodelled(operation.name)
            operands = (self.values[name] for name in operation.operands)
            is_atomic = id(operation) in self._parts_of_atomics
            with self.program.atomically() if is_atomic else contextlib.nullcontext():
                results = handler(self, operation, *operands)
            if operation.results:
                results = results if isinstance(results, list) else [results]
                self.values.update(zip(operation.results, results, strict=True))
            if operation.name.startswith(("tensor.insert", "scf.for")):
                self._reusable.update(name for name in operation.results if uses[name] == 1)
        self._reusable = outer
        return [self.values[name] for name in terminator.operands]

    def may_overwrite(self, name: str) -> bool:
        return name in self._reusable

    def allocate(self, type: Type, dynamic_sizes: Sequence[Index] = ()) -> Array:
        if type.shape.count(None) != len(dynamic_sizes):
            raise Unmodelled("a tensor whose size changes")
        given = iter(dynamic_sizes)
        return self.program.allocate(
            type.element, [next(given) if size is None else size for size in type.shape]
        )
