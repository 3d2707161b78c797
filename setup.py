"""Builds ascend_ops._C on libtorch's stable ABI. The rest of the metadata is in pyproject.toml."""

import copy
import fcntl
import os
import shlex
import shutil
import site
import sys
import sysconfig
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import NamedTuple

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

OLDEST_TORCH = (2, 10)
FOLDERS = {
    "ascend_ops": "ops",
    "ascend_ops.meta": "meta",
    "ascend_ops.npu_sources": "csrc/npu",
    "ascend_builder": "csrc/builder",
    "ascend_emulator": "emulator",
}
WIDTHS = (16, 32, 64) if sysconfig.get_platform().endswith("x86_64") else (16,)  # bytes per vector
# pip builds in a new folder each time. Objects kept here serve every build of the same sources.
OBJECTS = Path(os.environ.get("ASCEND_OPS_OBJECTS") or "build/objects")
# These flags come last, so they override ours. Sanitizing a width that this CPU cannot run is
# wasted.
EXTRA_FLAGS = shlex.split(os.environ.get("ASCEND_OPS_CXXFLAGS", ""))
WIDEST_WITH_EXTRA_FLAGS = int(os.environ.get("ASCEND_OPS_CXXFLAGS_UP_TO") or max(WIDTHS))
MOST_COMPILERS = 8  # each may take a gigabyte
WORTH_PRECOMPILING = 4  # the fewest objects that must share a header before it is precompiled

# Our own helper for C++ builds, which is not installed yet.
spec = spec_from_file_location("ascend_builder", "csrc/builder/__init__.py")
builder = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(builder)


def installed_torch() -> Path | None:
    """Returns the target environment's torch folder, even inside pip's isolated build environment.

    As a build requirement, torch would be downloaded a second time, with gigabytes of CUDA.
    It is not imported, because a torch_npu without its runtime makes that import fail.
    """
    folders = [*sys.path, sysconfig.get_path("platlib"), site.getusersitepackages()]
    spec = PathFinder.find_spec("torch", folders)
    return Path(spec.origin).parent if spec and spec.origin else None


def kernels(torch: Path) -> Extension:
    major, minor = OLDEST_TORCH
    return Extension(
        "ascend_ops._C",
        sources=sorted(map(str, Path("csrc/cpu").rglob("*.cpp"))),
        depends=sorted(map(str, Path("csrc/cpu").rglob("*.h"))),
        include_dirs=["csrc/cpu", str(torch / "include")],
        library_dirs=[str(torch / "lib")],
        libraries=["torch_cpu"],
        define_macros=[
            ("TORCH_TARGET_VERSION", hex(major << 56 | minor << 48)),
            ("Py_LIMITED_API", "0x030A0000"),
        ],
        extra_compile_args=[
            *("-std=c++20", "-O2", "-g0", "-fvisibility=hidden"),
            "-ffp-contract=off",  # bin edges and IoU must round as specified, on every CPU
        ],
        py_limited_api=True,
    )


class Job(NamedTuple):
    source: str
    width: int  # 0 outside the families
    flags: tuple[str, ...]
    target: Path
    size: int  # the length of the source and its headers, as an estimate of compile time

    @property
    def preamble(self) -> tuple[str, tuple[str, ...]]:
        """Returns the header that may be precompiled for this job, and the flags to use."""
        return f"csrc/cpu/precompiled/{'families' if self.width else 'bindings'}.h", self.flags


class BuildKernels(build_ext):
    """Compiles each family of kernels once for each width, in parallel, and only if it changed."""

    def build_extension(self, extension: Extension) -> None:
        # The linker keeps the first copy of an inline function, so the widest vectors come last.
        jobs = [
            self.job_for(extension, source, width)
            for width in (0, *WIDTHS)
            for source in extension.sources
            if (Path(source).parent.name == "families") == bool(width)
        ]
        self.compile_missing(extension, [job for job in jobs if not job.target.exists()])
        linked = copy.copy(extension)
        linked.sources, linked.language = [], "c++"
        linked.extra_objects = [str(job.target) for job in jobs]
        # A cached object can be new to this build but have an old timestamp.
        self.force = self.compiler.force = True
        super().build_extension(linked)

    def job_for(self, extension: Extension, source: str, width: int) -> Job:
        flags = extension.extra_compile_args + EXTRA_FLAGS * (width <= WIDEST_WITH_EXTRA_FLAGS)
        read = builder.Source.read(Path(source), [Path("csrc/cpu")])
        # The hash includes no path, so that checkouts and environments can share objects.
        name = builder.cache.digest(
            read,
            self.compiler.compiler_so_cxx,
            macros_of(extension, width),
            flags,
            (torch / "version.py").read_bytes(),
        )
        target = OBJECTS / f"{Path(source).stem}-{name}.o"
        return Job(source, width, tuple(flags), target, sum(map(len, read.texts.values())))

    def compile_missing(self, extension: Extension, jobs: list[Job]) -> None:
        def translate(source: str, width: int, target: Path, flags: list[str], *first: str) -> None:
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:  # hides partial files
                options = macros_of(extension, width), extension.include_dirs
                (draft,) = self.compiler.compile(
                    [source], folder, *options, extra_preargs=list(first), extra_postargs=flags
                )
                os.replace(draft, target)

        def precompile(header: str, flags: tuple[str, ...]) -> list[str]:
            # setuptools compiles only files that have a source suffix.
            copied = shutil.copy(header, Path(tempfile.mkdtemp(dir=scratch), "preamble.cpp"))
            translate(str(copied), 0, Path(f"{copied}.gch"), list(flags), "-xc++-header")
            return ["-include", str(copied)]

        def make(job: Job) -> None:
            preamble = preambles[job.preamble].result() if job.preamble in preambles else []
            with job.target.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not job.target.exists():
                    translate(job.source, job.width, job.target, list(job.flags), *preamble)

        OBJECTS.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory() as scratch,
            ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_COMPILERS)) as pool,
        ):
            preambles = {
                preamble: pool.submit(precompile, *preamble)
                for preamble, users in Counter(job.preamble for job in jobs).items()
                if users >= WORTH_PRECOMPILING
            }
            list(pool.map(make, sorted(jobs, key=lambda job: job.size, reverse=True)))


def macros_of(extension: Extension, width: int) -> list[tuple[str, str | None]]:
    return [*extension.define_macros, *([("VECTOR_BYTES", str(width))] if width else [])]


torch = installed_torch()
setup(
    package_dir=FOLDERS,
    packages=[
        package
        for name, folder in FOLDERS.items()
        for package in [name, *(f"{name}.{inner}" for inner in find_packages(folder))]
    ],
    package_data={"": ["py.typed", "**/*.cpp", "**/*.h", "**/*.inc", "**/*.json", "**/*.toml"]},
    # Without torch this run only tells pip to fetch one; pip then runs this file again.
    setup_requires=[] if torch else ["torch>={}.{}".format(*OLDEST_TORCH)],
    ext_modules=[kernels(torch or Path("torch"))],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
