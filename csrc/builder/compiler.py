"""Compiles each source to a cached object, in parallel, and links objects."""

import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ascend_builder.cache import cached, prune
from ascend_builder.packages import Installation
from ascend_builder.sources import Source

# A compiler that has read ATen's headers holds about a gigabyte.
_MOST_JOBS = 8
_ASK_TORCH = """
import json, sys
sys.path[:] = sys.argv[1:]
from torch.utils.cpp_extension import include_paths, library_paths
with open("paths.json", "w") as file:
    json.dump([include_paths(), library_paths()], file)
"""


class BuildError(RuntimeError):
    """Raised when C++ code cannot be built."""


def run(*command: str | Path, folder: Path | None = None, **variables: str) -> str:
    """Run a build tool and return its output."""
    words = list(map(str, command))
    try:
        done = subprocess.run(
            words,
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"cannot run {words[0]}: {error.strerror}") from None
    if done.returncode != 0:
        raise BuildError(f"{words[0]} failed with status {done.returncode}:\n{done.stderr}")
    return done.stdout


class Compiler:
    """Runs the compiler in CXX, or c++. Create one only when there is something to build."""

    def __init__(self, installation: Installation, *flags: str) -> None:
        self._command = _find_compiler()
        self._flags = ["-std=c++20", "-fPIC", *flags]
        program = os.stat(self._command[0])
        self._inputs = self._command, program.st_mtime, self._flags, installation.identity()

        includes, libraries = _torch_folders(installation)
        npu = installation.torch_npu.folder
        # Early releases of torch_npu have acl/ only in the last of these.
        includes += [f"{npu}/include", f"{npu}/include/third_party/acl/inc"]
        # Naming the compiler's own folder again would break its #include_next.
        self._includes = [f"-isystem{path}" for path in includes if path != "/usr/include"]
        self._libraries = [f"-L{path}" for path in (*libraries, npu / "lib")]
        prune()

    def compile(self, sources: Sequence[Source], header: Source | None = None) -> list[Path]:
        """Return an object for each source. `header` is precompiled, and read before each."""

        @functools.cache
        def precompiled() -> list[str]:
            if header is None:
                return []
            folder = cached(
                "header", (self._inputs, header), lambda to: self._precompile(header, to)
            )
            return ["-include", str(folder / header.path.name)]

        def object_of(source: Source) -> Path:
            def fill(folder: Path) -> None:
                self._translate(source, folder / "object.o", *precompiled(), "-c")

            return cached("object", (self._inputs, header, source), fill) / "object.o"

        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_JOBS)) as pool:
            return list(pool.map(object_of, sources))

    def link(self, library: Path, *inputs: str | Path) -> None:
        """Link objects and -l options. Libraries beside `library` are found too."""
        options = ["-shared", f"-L{library.parent}", *self._libraries, "-Wl,--no-as-needed"]
        run(*self._command, *options, *inputs, "-o", library)

    def _precompile(self, header: Source, folder: Path) -> None:
        copy = folder / header.path.name
        copy.write_bytes(header.texts[header.path])
        options = [*self._flags, *self._includes, "-xc++-header"]
        if len(header.texts) > 1:
            raise BuildError(f"{header.path} may include only installed headers")
        self._run(*options, copy, "-o", f"{copy}.gch")

    def _translate(self, source: Source, output: Path, *options: str) -> None:
        # Compile a copy of the text that was hashed, so a concurrent edit cannot corrupt the cache.
        with tempfile.TemporaryDirectory(dir=output.parent) as copy:
            for path, text in source.texts.items():
                Path(f"{copy}{path}").parent.mkdir(parents=True, exist_ok=True)
                Path(f"{copy}{path}").write_bytes(text)
            roots = [f"-I{copy}{root}" for root in source.roots]
            options = (*self._flags, *roots, *self._includes, *options)
            try:
                self._run(*options, f"{copy}{source.path}", "-o", output)
            except BuildError as error:
                raise BuildError(str(error).replace(copy, "")) from None

    def _run(self, *arguments: str | Path) -> None:
        run(*self._command, *arguments)


def _find_compiler() -> list[str]:
    setting = os.environ.get("CXX", "")
    try:
        name, *options = shlex.split(setting) or ["c++"]
    except ValueError as error:
        raise BuildError(f"CXX={setting!r} is not a command: {error}") from None
    program = shutil.which(name)
    if program is None:
        raise BuildError(f"{name} is not installed: install g++ 12 or later, or set CXX")
    return [os.path.abspath(program), *options]


def _torch_folders(installation: Installation) -> list[list[str]]:
    """Return torch's header and library folders. torch is asked, because conda moves them."""

    def ask(folder: Path) -> None:
        command = sys.executable, "-c", _ASK_TORCH, *map(os.path.abspath, sys.path)
        run(*command, folder=folder, TORCH_DEVICE_BACKEND_AUTOLOAD="0")

    answer = cached("paths", (installation.torch, _ASK_TORCH), ask) / "paths.json"
    return list(json.loads(answer.read_text()))
