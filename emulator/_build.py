"""Builds the stand-ins for CANN's libraries against the installed torch and torch_npu."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ascend_builder import (
    BuildError,
    Compiler,
    Installation,
    Source,
    cache_folder,
    cached,
    read_sources,
    run,
)
from ascend_emulator._batches import in_batches
from ascend_emulator._installation import EmulatorError

_ROOT = Path(__file__).parent.resolve()
_ATEN = ("-lascendcl", "-ltorch_cpu", "-lc10")


class _Library(NamedTuple):
    name: str
    folder: str | None = None  # of its sources, which a precompiled.h there precedes
    links: tuple[str, ...] = ("-lascendcl",)
    optimized: tuple[str, ...] = ()  # further folders, whose loops are worth the longer build


# In the order of linking. One without sources only passes look-ups on to the runtime library.
_LIBRARIES = (
    _Library("ascendcl", "runtime", (), ("kernels/machine", "estimate", "races")),
    _Library("runtime"),
    _Library("opapi", "aclnn", _ATEN),
    _Library("hccl", "hccl"),
    _Library("hcomm", links=("-lhccl",)),
    _Library("acl_op_compiler", links=("-lopapi",)),
    _Library("acl_tdt_channel"),
    _Library("ge_runner"),
    _Library("graph"),
    # The interpreter that loads this one has the functions of Python that it calls.
    _Library(
        "ascend_observer", None, (*_ATEN, "-ltorch_npu", "-Wl,-z,undefs"), ("report/observer",)
    ),
)

# What torch_npu looks up by name in the runtime, and cannot do without. The functions that it only
# probes for stay absent, as in an older CANN.
_LOOKED_UP = (
    rb"aclmdlRI\w+",
    rb"aclprof(?:Init|Finalize|Start|Stop|GetStepTimestamp|(?:Create|Destroy)\w+)",
    rb"aclrt\w+(?:ResLimit|ResInCurrentThread|OverflowSwitch|Physical)",
    rb"aclrt(?:IpcMem\w+|Mem\w+ShareableHandle|\w+MemAddress|MapMem|UnmapMem|CmoAsync)",
    rb"aclrtHost(?:Register|Unregister)",
    rb"aclrt(?:GetDeviceUtilizationRate|DeviceGetBareTgid|IpcOpenEventHandle)",
    rb"acl(?:GenGraphAndDumpForOp|op(?:Start|Stop)DumpArgs|(?:Create|Destroy)GraphDumpOpt)",
    rb"aclskScope(?:Begin|End)",
)


def library_folder(installation: Installation, user_sources: Sequence[Path] = ()) -> Path:
    """Return the folder that holds the libraries, building what has changed.

    `user_sources` are C++ files, or folders of them, that go into libopapi beside our calls.
    """
    if found := re.search(r"[:;]|\$\{?(ORIGIN|LIB|PLATFORM)\b", str(cache_folder())):
        raise EmulatorError(
            f"the cache {cache_folder()} has {found[0]!r} in its path, which LD_LIBRARY_PATH "
            "cannot hold: set XDG_CACHE_HOME to another folder"
        )
    parts = {library.name: _read(library) for library in _LIBRARIES}
    # The linker keeps the first definition, so a user's model of a call replaces ours.
    parts["opapi"][0][:0] = read_sources(user_sources, [_ROOT])
    options = ["-Wl,--no-undefined", *(["-Wl,--allow-multiple-definition"] if user_sources else [])]
    optimized = {
        library.name: read_sources([_ROOT / folder for folder in library.optimized], [_ROOT])
        for library in _LIBRARIES
    }
    inputs = installation.identity(), Path(__file__).read_bytes()

    def build(folder: Path) -> None:
        compiler = Compiler(installation, "-ffp-contract=off")
        optimizer = Compiler(installation, "-ffp-contract=off", "-O3")
        print(f"ascend-emulate: building what is not yet in {cache_folder()}", file=sys.stderr)
        refusals = cached("refusals", inputs, lambda to: _write_refusals(installation, to))
        for name, _, links, _ in _LIBRARIES:
            objects = compiler.compile(*parts[name])
            objects += optimizer.compile(optimized[name])
            objects += compiler.compile(read_sources(refusals.glob(f"{name}.cpp")))
            compiler.link(folder / f"lib{name}.so", *options, *objects, *links)

    try:
        return cached("emulator", (inputs, parts, optimized), build)
    except BuildError as error:
        raise EmulatorError(f"the build failed: {error}") from None


def _read(library: _Library) -> tuple[list[Source], Source | None]:
    if library.folder is None:
        return [], None
    header = _ROOT / library.folder / "precompiled.h"
    sources = in_batches(read_sources(_ROOT.glob(library.folder), [_ROOT]), _ROOT)
    return sources, Source.read(header) if header.exists() else None


def _write_refusals(installation: Installation, folder: Path) -> None:
    """Write, for each function that torch_npu may ask of a library, one that refuses by name.

    If a call were simply absent, torch_npu would take a route that a real CANN never sees, and the
    error would name that route instead of the call. They are weak, so a model replaces its own.
    """
    torch_npu = installation.torch_npu.folder / "lib" / "libtorch_npu.so"
    listing = run("nm", "--portability", "--dynamic", "--undefined-only", torch_npu)
    binary = torch_npu.read_bytes()
    calls = re.findall(rb"(acl\w+)GetWorkspaceSize\0", binary)
    linked = re.findall(r"^(?:acl(?!opCompileAndExecute)|rt[A-Z]|Msprof)\w*", listing, re.MULTILINE)
    looked_up = re.findall(rb"(%b)\0" % b"|".join(_LOOKED_UP), binary)
    functions = {
        "ascendcl": [*linked, *map(bytes.decode, looked_up)],
        "opapi": [call.decode() + phase for call in calls for phase in ("", "GetWorkspaceSize")],
        "hccl": [name.decode() for name in re.findall(rb"(Hccl[A-Z]\w+)\0", binary)],
    }
    for library, names in functions.items():
        lines = [
            f'[[gnu::weak]] int {name}() {{ return AscendEmulatorUnmodelled("{name}"); }}'
            for name in sorted(set(names))
        ]
        lines = ['extern "C" {', "int AscendEmulatorUnmodelled(const char*);", *lines, "}\n"]
        (folder / f"{library}.cpp").write_text("\n".join(lines))
