"""Joins a kernel's final IR with the vendor's library, and optimises it as CANN's last step does.

So the library's own loops, waits and scalar fallbacks are in the result.
"""

import re

import llvmlite.binding as llvm

from ascend_emulator.estimate import vendor_library
from ascend_emulator.kernels.program import Unmodelled
from ascend_emulator.kernels.source_lines import source_lines

_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_OPAQUE = "nounwind memory(inaccessiblemem: readwrite)"
# These functions wait for other cores or talk to the host, so instructions.py replaces them.
_REPLACED = re.compile(
    r"@_mlir_ciface_((?:sync_block_(?:un)?lock|free_lock_var|print_|init_debug|finish_debug)\w*)"
)
_DEBUG_PREAMBLE = """!llvm.module.flags = !{!0}
!llvm.dbg.cu = !{!1}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !2, emissionKind: LineTablesOnly)
!2 = !DIFile(filename: "kernel", directory: "")
!3 = distinct !DISubprogram(file: !2, type: !DISubroutineType(types: !{}), unit: !1, \
spFlags: DISPFlagDefinition)
"""


def host_machine(level: int) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(opt=level, reloc="pic", codemodel="default")


def optimised(final: str) -> tuple[str, list[str]]:
    """Return ``the.kernel`` with the library inlined, and the names of its source lines.

    The line in an instruction's debug location is an index into those names.
    """
    [entry] = re.findall(r"define dso_local void @(\w+)", final)
    text, lines = _with_numbered_lines(final)
    module = _parse(_with_saturation(_with_taped_loads(_REPLACED.sub(r"@hivm.\1", text))))
    module.get_function(entry).name = "the.kernel"
    for bitcode in vendor_library.bitcode_files():
        if missing := _missing(module):
            library = _parse(vendor_library.extract(bitcode, missing))
            module.data_layout = library.data_layout
            module.link_in(library)
            _hide_all_but_the_kernel(module)
    _hide_all_but_the_kernel(module)

    # The buffer starts at address 0, and no loop over it may become a call of memset.
    attributes = r'\1 null_pointer_is_valid "no-builtins"\2'
    text = re.sub(
        r"^(define .*?)(( align \d+)?( !dbg !\d+)? \{)$", attributes, str(module), flags=re.M
    )
    module = llvm.parse_assembly(text)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_interleaving = options.loop_unrolling = False
    builder = llvm.create_pass_builder(host_machine(2), options)
    builder.getModulePassManager().run(module, builder)
    if missing := _missing(module):
        raise Unmodelled(f"{missing[0]}, which is not in the vendor's library")
    return str(module), lines


def _parse(text: str) -> llvm.ModuleRef:
    """Parse the compiler's LLVM 15 IR. The chip's instructions become ordinary functions."""
    text = text.replace("@llvm.hivm.", "@hivm.").replace(" extern_weak ", " ")
    text = re.sub(r"\binaccessiblememonly\b", "memory(inaccessiblemem: readwrite)", text)
    return llvm.parse_assembly(re.sub(r"(?m)^(attributes.*)readnone", r"\1memory(none)", text))


def _missing(module: llvm.ModuleRef) -> list[str]:
    declared = (function.name for function in module.functions if function.is_declaration)
    return [name for name in declared if not name.startswith(("llvm.", "hivm.", "tape."))]


def _hide_all_but_the_kernel(module: llvm.ModuleRef) -> None:
    for function in module.functions:
        if not function.is_declaration and function.name != "the.kernel":
            function.linkage = "internal"


def _with_numbered_lines(final: str) -> tuple[str, list[str]]:
    """Number the source lines. Only the kernel keeps locations, so inlined code gets its call's."""
    names = source_lines(final)
    lines = ["", *dict.fromkeys(names.values())]
    numbers = {name: number for number, name in enumerate(lines)}
    result, in_kernel = [], False
    for line in final.splitlines():
        location = re.search(r"!dbg !(\d+)", line)
        number = numbers[names.get(location[1], "")] if location else 0
        line = re.sub(r",? ![\w.]+ !\d+", "", line)
        if line.startswith("define"):
            in_kernel = line.startswith("define dso_local")
            line = f"{line[:-1]}!dbg !3 {{" if in_kernel else line
        elif in_kernel and line.startswith("  "):
            line += f", !dbg !{4 + number}"
        if not line.startswith("!"):
            result.append(line)
    result += (f"!{4 + n} = !DILocation(line: {n}, scope: !3)" for n in range(len(lines)))
    return "\n".join([*result, _DEBUG_PREAMBLE]), lines


def _with_taped_loads(text: str) -> str:
    """Make the kernel's loads return what the emulator loaded, since no vector is computed."""
    load = re.compile(r"= load (?:volatile )?(\w+), (ptr addrspace\((\d)\)) (.*), align \d+")
    declarations = {
        f"declare {type} @tape.{type}.{space}({pointer}) {_OPAQUE}\n"
        for type, pointer, space, _ in load.findall(text)
    }
    return load.sub(r"= call \1 @tape.\1.\3(\2 \4)", text) + "".join(sorted(declarations))


def _with_saturation(text: str) -> str:
    """Make casts from float to integer saturate, as on the chip.

    LLVM leaves an overflow undefined, and the replay must take the emulator's path.
    """
    cast = re.compile(r"= (fpto[su]i) (\w+) (\S+) to (\w+)")

    def name(function: str, source: str, type: str) -> str:
        return f"@llvm.{function}.sat.{type}.{'b' * (source == 'bfloat')}f{_BITS[source]}"

    declarations = {
        f"declare {type} {name(function, source, type)}({source})\n"
        for function, source, _, type in cast.findall(text)
    }
    text = cast.sub(lambda m: f"= call {m[4]} {name(m[1], m[2], m[4])}({m[2]} {m[3]})", text)
    return text.replace("getelementptr inbounds", "getelementptr") + "".join(sorted(declarations))
