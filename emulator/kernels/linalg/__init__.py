"""Translates the linalg IR that Triton-Ascend hands to the chip's compiler.

By then Huawei's passes have turned pointers and masks into slices and loops, and have remapped the
grid. Each module here registers the operations of its kind.
"""

from ascend_emulator.kernels import mlir
from ascend_emulator.kernels.linalg import calls, control, elementwise, memory, structured
from ascend_emulator.kernels.linalg.translation import Translation
from ascend_emulator.kernels.program import BLOCK, BLOCKS, Array, Program, Value

__all__ = ["calls", "control", "elementwise", "memory", "structured", "translate"]


def translate(text: str) -> Program:
    program = Program("linalg")
    translation = Translation(program, mlir.parse(text))
    [kernel] = (each for each in translation.functions.values() if each.attribute("global_kernel"))
    # Before the 950, the arguments start with the address through which cores signal.
    if "Ascend950" not in text:
        program.parameter("i64")
    # The arguments end with the grid. The function also takes the program's position in the grid.
    parameters = [
        program.parameter("i64" if type.kind == "memref" else type.element)
        for type in list(kernel.body.arguments.values())[:-3]
    ]
    arguments: list[Value] = [
        Array("global", type.element, given, (2**24,), (1,), origin=given)
        if type.kind == "memref"
        else given
        for type, given in zip(kernel.body.arguments.values(), parameters, strict=False)
    ]
    grid = parameters[-3:]
    with program.loop(BLOCK, program.multiply(*grid), BLOCKS) as number:
        for size in grid:
            arguments.append(program.scalar("srem", "i32", number, size))
            number = program.scalar("sdiv", "i64", number, size)
        translation.program_id = arguments[-3:]
        control.inline(translation, kernel, arguments)
    return program
