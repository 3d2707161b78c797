"""Builds csrc/npu against the installed torch_npu on first use, caches it, and loads it."""

import functools
import hashlib
import importlib.resources
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

_LIBRARY = "libascend_ops_npu.so"


@functools.cache
def aclnn() -> Any:
    """The calls in csrc/npu/calls.cpp."""
    torch.ops.load_library(build())
    return torch.ops.ascend_ops_npu


def build() -> Path:
    """Build the launcher unless it is cached, and return its path. Needs no card."""
    from filelock import FileLock  # imports asyncio, which CPU users should not wait for

    torch_npu = _find_torch_npu()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ascend_ops"
    library = cache.absolute() / _fingerprint(torch_npu) / _LIBRARY
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        # The kernel drops this lock when its holder dies, so a killed build blocks nobody.
        with FileLock(library.with_name("lock")):
            if not library.exists():
                _compile(torch_npu, library)
    return library


def _sources() -> Path:
    return Path(str(importlib.resources.files("ascend_ops.npu_sources")))


def _find_torch_npu() -> Path:
    # Importing it would need an Ascend runtime.
    spec = importlib.util.find_spec("torch_npu")
    if spec is None or spec.origin is None:
        minor = ".".join(torch.__version__.split(".")[:2])
        raise ModuleNotFoundError(
            f"the NPU kernels need torch_npu: pip install 'torch-npu=={minor}.*'", name="torch_npu"
        )
    return Path(spec.origin).parent


def _fingerprint(torch_npu: Path) -> str:
    digest = hashlib.sha256(f"{torch.__version__} {platform.machine()}".encode())
    sources = sorted([*_sources().glob("*.h"), *_sources().glob("*.cpp")])
    for file in (torch_npu / "version.py", Path(__file__), *sources):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _compile(torch_npu: Path, library: Path) -> None:
    import ninja

    # The compiler of a killed build may live on, so each build has a folder of its own.
    for abandoned in library.parent.glob("build-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="build-", dir=library.parent) as folder:
        Path(folder, "sources").symlink_to(_sources())
        Path(folder, "build.ninja").write_text(_ninja_file(torch_npu))
        command = [os.path.join(ninja.BIN_DIR, "ninja"), "-C", folder]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode != 0:
            raise RuntimeError(
                "could not build the NPU launcher, which needs a C++20 compiler as c++ or in CXX "
                f"and the headers of torch_npu 2.13:\n{done.stdout}"
            )
        Path(folder, _LIBRARY).replace(library)


def _ninja_file(torch_npu: Path) -> str:
    def flags(option: str, subfolder: str) -> str:
        roots = Path(torch.__file__).parent, torch_npu
        return shlex.join(f"{option}{root / subfolder}" for root in roots).replace("$", "$$")

    names = sorted(source.stem for source in _sources().glob("*.cpp"))
    return "\n".join(
        [
            f"cxx = {os.environ.get('CXX', 'c++')}",
            "rule compile",
            f"  command = $cxx -std=c++20 -O1 -fPIC {flags('-isystem', 'include')} -c $in -o $out",
            "rule link",
            f"  command = $cxx -shared $in {flags('-L', 'lib')} -ltorch_npu -ltorch_cpu -lc10"
            " -o $out",
            *(f"build {name}.o: compile sources/{name}.cpp" for name in names),
            f"build {_LIBRARY}: link {' '.join(f'{name}.o' for name in names)}\n",
        ]
    )
