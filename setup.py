"""Builds ascend_ops._C on libtorch's stable ABI. The rest of the metadata is in pyproject.toml."""

import os
import shlex
import site
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path

from setuptools import Extension, find_packages, setup

OLDEST_TORCH = (2, 10)
FOLDERS = {
    "ascend_ops": "ops",
    "ascend_ops.meta": "meta",
    "ascend_ops.npu_sources": "csrc/npu",
    "ascend_builder": "csrc/builder",
    "ascend_emulator": "emulator",
}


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
            *shlex.split(os.environ.get("ASCEND_OPS_CXXFLAGS", "")),  # last, so that they win
        ],
        py_limited_api=True,
    )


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
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
