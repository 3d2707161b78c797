"""A stand-in for CANN's installation folder, and the settings that lead Triton-Ascend to it."""

import importlib.util
import os
import platform
import sys
from pathlib import Path

from ascend_builder import cache_folder, cached
from ascend_emulator.estimate.costs import as_variable

_KERNELS = Path(__file__).with_name("kernels")
_TOOL = """#!/bin/sh
[ "$1" = -print-targets ] && exec echo hiipu64
exec "$ASCEND_EMULATOR_PYTHON" -IS "$ASCEND_EMULATOR_TOOLCHAIN" "${0##*/}" "$@"
"""
_FILES = {
    # torch_npu checks that an installation has these three folders.
    "compiler/bin/bisheng": _TOOL,
    "compiler/bin/ld.lld": _TOOL,
    "compiler/bin/ccec": _TOOL,
    "opp/version.info": "",
    "runtime/version.info": "",
    # Only Triton-Ascend reads this, and --cann does not change it. For an earlier release, Triton
    # would launch through another interface. For a later one, it would compile differently.
    f"{platform.machine()}-linux/ascend_toolkit_install.info": "version=9.1.0\n",
    # Triton-Ascend's launcher needs only the profiler's types here, and torch_npu ships most of
    # them.
    "include/runtime/runtime/rt.h": """#include <profiling/prof_api.h>
enum { MSPROF_GE_TASK_TYPE_AIV = 2, MSPROF_GE_TASK_TYPE_MIX_AIC = 4, MSPROF_GE_TASK_TYPE_MIX_AIV };
""",
}


def toolkit_variables(libraries: Path, torch_npu: Path) -> dict[str, str]:
    """Returns the environment variables that point torch_npu and Triton-Ascend at the stand-in."""

    def fill(folder: Path) -> None:
        for name, text in _FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            (folder / name).chmod(0o755 if text is _TOOL else 0o644)
        for name in ("acl", "profiling"):
            (folder / "include" / name).symlink_to(torch_npu / "include/third_party/acl/inc" / name)

    # The toolkit is cached apart from the libraries, because Triton rebuilds its launcher whenever
    # this path changes.
    toolkit = cached("toolkit", (_FILES, torch_npu), fill)
    stand_ins = str(Path(__file__).with_name("stand_ins"))  # for CANN's Python packages
    variables = {
        "ASCEND_HOME_PATH": str(toolkit),
        "ASCEND_OPP_PATH": str(toolkit / "opp"),
        "PYTHONPATH": os.pathsep.join(filter(None, [stand_ins, os.getenv("PYTHONPATH")])),
    } | as_variable()
    triton = importlib.util.find_spec("triton")
    if not (
        triton
        and triton.origin
        and Path(triton.origin).with_name("backends").joinpath("ascend").exists()
    ):
        return variables

    # Separate caches keep the emulator's binaries and host-timed tuning away from real cards.
    for variable, name in ("TRITON_CACHE_DIR", "triton"), ("TORCHINDUCTOR_CACHE_DIR", "inductor"):
        chosen = os.environ.get(variable)
        variables[variable] = str(
            Path(chosen, "ascend-emulate") if chosen else cache_folder() / name
        )
    return variables | {
        "ASCEND_EMULATOR_PYTHON": sys.executable,
        "ASCEND_EMULATOR_TOOLCHAIN": str(_KERNELS / "toolchain.py"),
        "ASCEND_EMULATOR_PROGRAMS": str(_folder_for_programs()),
        "BISHENG_INSTALL_PATH": str(toolkit / "compiler/bin"),
        "TRITON_NPU_COMPILER_PATH": str(toolkit / "compiler/bin"),
        "TRITON_CACHE_MANAGER": "ascend_emulator.kernels.hooks:FileCacheManager",
        "ENABLE_PRINT_UB_BITS": "1",
        # Estimates and races name the lines of a kernel's source.
        "TRITON_DISABLE_LINE_INFO": os.getenv("TRITON_DISABLE_LINE_INFO", "0"),
        # Inductor would compile dozens of tilings of each kernel, to choose by the host's time.
        "FAST_RUN_WITH_MAX_TILING_NUM": os.getenv("FAST_RUN_WITH_MAX_TILING_NUM", "1"),
        "LIBRARY_PATH": os.pathsep.join(filter(None, [str(libraries), os.getenv("LIBRARY_PATH")])),
    }


def _folder_for_programs() -> Path:
    """Returns the folder where the runtime caches kernels from this version of the translator."""
    translator = [path.read_bytes() for path in sorted(_KERNELS.rglob("*.py"))]
    return cached("programs", translator, lambda _: None)
