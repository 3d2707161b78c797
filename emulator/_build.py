"""Builds the stand-ins for CANN's libraries against the installed torch and torch_npu."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from ascend_emulator._installation import EmulatorError, Installation

_SOURCES = Path(__file__).parent
# torch_npu links to these too. Each is empty, and passes look-ups on to the runtime library.
_FORWARDING_LIBRARIES = ("acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph", "hccl")


def library_folder(installation: Installation) -> Path:
    """Return the folder that holds the libraries, building them first if need be."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ascend_emulator"
    folder = cache.absolute() / _fingerprint(installation)
    finished = folder / "finished"
    if not finished.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not finished.exists():
                print(f"ascend-emulate: building once, in {folder}", file=sys.stderr)
                _build(installation, folder)
                finished.touch()
    return folder


def _fingerprint(installation: Installation) -> str:
    digest = hashlib.sha256(repr((installation, platform.machine())).encode())
    for source in [Path(__file__), *sorted(_SOURCES.rglob("*"))]:
        if source.suffix in (".py", ".cpp", ".h", ".inc"):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _build(installation: Installation, folder: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    if not shutil.which(compiler[0]):
        raise EmulatorError(f"{compiler[0]} is not installed: install g++ 12 or later, or set CXX")
    compiler += ["-std=c++20", "-fPIC", "-ffp-contract=off", f"-I{_SOURCES}"]
    compiler += [f"-isystem{package.folder / 'include'}" for package in installation]

    def link(name: str, *inputs: str) -> None:
        _run(folder, *compiler, "-shared", f"-olib{name}.so", "-L.", "-Wl,--no-as-needed", *inputs)

    def library(name: str, part: str, wanted: set[str], *links: str) -> None:
        # One translation unit, because ATen's headers take most of the time.
        includes = [f'#include "{path}"\n' for path in sorted((_SOURCES / part).rglob("*.cpp"))]
        (folder / f"{part}.cpp").write_text("".join(includes))
        _run(folder, *compiler, "-c", f"{part}.cpp")
        modelled = _symbols(folder / f"{part}.o", "--defined-only")
        (folder / f"{part}_unmodelled.c").write_text(_refusing_functions(wanted - modelled))
        link(name, f"{part}.o", "-xc", f"{part}_unmodelled.c", "-xnone", *links)

    torch_npu = installation.torch_npu.folder / "lib" / "libtorch_npu.so"
    library("ascendcl", "runtime", _runtime_functions(torch_npu))
    aten = [f"-L{installation.torch.folder / 'lib'}", "-ltorch_cpu", "-lc10"]
    library("opapi", "aclnn", _aclnn_functions(torch_npu), "-lascendcl", *aten)
    for name in _FORWARDING_LIBRARIES:
        link(name, "-lascendcl")
    # torch_npu checks that a CANN installation has these.
    for name in ("compiler", "opp", "runtime"):
        (folder / name).mkdir(exist_ok=True)


def _runtime_functions(torch_npu: Path) -> set[str]:
    """The functions without which torch_npu does not load."""
    needed = _symbols(torch_npu, "--dynamic", "--undefined-only")
    return {name for name in needed if re.match(r"acl|rt[A-Z]|Msprof", name)}


def _aclnn_functions(torch_npu: Path) -> set[str]:
    """Both phases of every call that torch_npu may look up.

    If one were simply absent, torch_npu would take a route that a real CANN never sees, and the
    error would name that route instead of the call.
    """
    calls = re.findall(rb"(aclnn\w+)GetWorkspaceSize\0", torch_npu.read_bytes())
    return {call.decode() + phase for call in calls for phase in ("", "GetWorkspaceSize")}


def _refusing_functions(names: set[str]) -> str:
    return "int AscendEmulatorUnmodelled(const char*);\n" + "".join(
        f'int {name}() {{ return AscendEmulatorUnmodelled("{name}"); }}\n' for name in sorted(names)
    )


def _symbols(binary: Path, *selection: str) -> set[str]:
    listing = _run(binary.parent, "nm", "--portability", *selection, binary.name)
    return {line.split()[0] for line in listing.splitlines()}


def _run(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise EmulatorError(f"the build failed: {shlex.join(command)}\n{done.stderr}")
    return done.stdout
