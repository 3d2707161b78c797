"""Builds the stand-ins for CANN's libraries against the installed torch and torch_npu."""

import os
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
    links: tuple[str, ...] = ("-lascendcl",)
    # Each source folder with its optimization level. Code that every call runs is worth a longer
    # build.
    folders: tuple[tuple[str, str], ...] = ()


# The libraries are in link order. One without sources only forwards look-ups to the runtime
# library.
_LIBRARIES = (
    _Library(
        "ascendcl",
        (),
        (("runtime", "-O1"), ("kernels/machine", "-O3"), ("estimate", "-O2"), ("races", "-O2")),
    ),
    _Library("runtime"),
    _Library("opapi", _ATEN, (("aclnn", "-O1"),)),
    _Library("hccl", folders=(("hccl", "-O0"),)),
    _Library("hcomm", ("-lhccl",)),
    _Library("acl_op_compiler", ("-lopapi",)),
    _Library("acl_tdt_channel"),
    _Library("ge_runner"),
    _Library("graph"),
    # The Python symbols that this library calls come from the interpreter that loads it.
    _Library(
        "ascend_observer", (*_ATEN, "-ltorch_npu", "-Wl,-z,undefs"), (("report/observer", "-O1"),)
    ),
)
# Each library binds to its own functions, or it might run another's unoptimized templates.
_FLAGS = "-ffp-contract=off", "-fno-semantic-interposition"
_LINK_OPTIONS = "-Wl,--no-undefined", "-Wl,-Bsymbolic-functions"

# The runtime functions that torch_npu looks up by name and requires. The optional functions that it
# only probes for stay absent, as in an older CANN.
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
    folders = {part: _read(part[0]) for library in _LIBRARIES for part in library.folders}
    users = read_sources(user_sources, [_ROOT])
    calls = in_batches(read_sources([_ROOT / "aclnn/calls"], [_ROOT]), _ROOT)
    header = Source.read(_ROOT / "aclnn/precompiled.h")
    options = [*_LINK_OPTIONS, *(["-Wl,--allow-multiple-definition"] if users else [])]
    inputs = installation.identity(), Path(__file__).read_bytes()

    def build(folder: Path) -> None:
        compiler = Compiler(installation, *_FLAGS)
        print(f"ascend-emulate: building what is not yet in {cache_folder()}", file=sys.stderr)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            modelled = pool.submit(compiler.compile, [*users, *calls], header)
            compiled = {
                part: pool.submit(Compiler(installation, *_FLAGS, part[1]).compile, [source])
                for part, source in folders.items()
            }
        refusals = cached("refusals", inputs, lambda to: _write_refusals(installation, to))
        for name, links, parts in _LIBRARIES:
            objects = [file for part in parts for file in compiled[part].result()]
            if name == "opapi":
                # The linker keeps the first definition, so a user's model of a call replaces ours.
                objects = (
                    modelled.result()[: len(users)] + objects + modelled.result()[len(users) :]
                )
            objects += compiler.compile(read_sources(refusals.glob(f"{name}.cpp")))
            compiler.link(folder / f"lib{name}.so", *options, *objects, *links)

    try:
        return cached("emulator", (inputs, folders, users, calls, header), build)
    except BuildError as error:
        raise EmulatorError(f"the build failed: {error}") from None


def _read(folder: str) -> Source:
    return Source.joined(read_sources(sorted((_ROOT / folder).glob("[!.]*.cpp")), [_ROOT]), _ROOT)


def _write_refusals(installation: Installation, folder: Path) -> None:
    """Write a stub for each function that torch_npu may call. A stub fails and reports its name.

    If a call were absent, torch_npu would take a route that it never takes on a real CANN, and the
    error would name that route instead of the call. Stubs are weak symbols, so a model of the call
    replaces its stub.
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
