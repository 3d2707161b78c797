"""Builds ascend_ops._C on libtorch's stable ABI. The rest of the metadata is in pyproject.toml."""

import copy
import fcntl
import os
import shlex
import site
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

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
# These come last, so that they win. A sanitizer is wasted on a width that this CPU cannot run.
EXTRA_FLAGS = shlex.split(os.environ.get("ASCEND_OPS_CXXFLAGS", ""))
WIDEST_WITH_EXTRA_FLAGS = int(os.environ.get("ASCEND_OPS_CXXFLAGS_UP_TO") or max(WIDTHS))
MOST_COMPILERS = 8  # each may take a gigabyte

# Our own helper for C++ builds, which is not installed yet.
spec = spec_from_file_location("ascend_builder", "csrc/builder/__init__.py")
builder = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(builder)


def installed_torch() -> Path | None:
    """The target environment's torch, even from inside pip's isolated build environment.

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


class BuildKernels(build_ext):
    """Compiles each family of kernels once for each width, in parallel, and only if it changed."""

    def build_extension(self, extension: Extension) -> None:
        # Of the copies of an inline function, the linker keeps the first. So the widest come last.
        jobs = [
            (source, width)
            for width in (0, *WIDTHS)
            for source in extension.sources
            if (Path(source).parent.name == "families") == bool(width)
        ]
        OBJECTS.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_COMPILERS)) as pool:
            objects = list(pool.map(lambda job: self.object_of(extension, *job), jobs))
        linked = copy.copy(extension)
        linked.sources, linked.extra_objects, linked.language = [], objects, "c++"
        self.force = self.compiler.force = True  # an object that is new here may be an old file
        super().build_extension(linked)

    def object_of(self, extension: Extension, source: str, width: int) -> str:
        macros = [*extension.define_macros, *([("VECTOR_BYTES", str(width))] if width else [])]
        flags = extension.extra_compile_args + EXTRA_FLAGS * (width <= WIDEST_WITH_EXTRA_FLAGS)
        # No path counts, so that checkouts and environments can share objects.
        name = builder.cache.digest(
            builder.Source.read(Path(source), [Path("csrc/cpu")]),
            self.compiler.compiler_so_cxx,
            macros,
            flags,
            (torch / "version.py").read_bytes(),
        )
        target = OBJECTS / f"{Path(source).stem}-{name}.o"
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                with tempfile.TemporaryDirectory(dir=OBJECTS) as folder:  # none finds half a file
                    (draft,) = self.compiler.compile(
                        [source], folder, macros, extension.include_dirs, extra_postargs=flags
                    )
                    os.replace(draft, target)
        return str(target)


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
