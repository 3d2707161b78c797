"""Runs commands under ``ascend-emulate``, from a test process that is not emulated."""

import os
import subprocess
import sys
from pathlib import Path

# `make test` installs torch_npu apart, because beside torch it breaks a plain `import torch`.
TORCH_NPU = Path(sys.prefix) / "torch-npu"
# So is torchvision, which fails to import until it is patched, and takes transformers with it.
TORCHVISION = Path(sys.prefix) / "torchvision"
# And Triton-Ascend, which would replace Triton for the CPU too.
TRITON_ASCEND = Path(sys.prefix) / "triton-ascend"
CHIPS = ("a2", "950")


def environment(triton=False, **variables):
    """Returns the variables for an emulated process, with torch_npu's fallback to the CPU off.

    With `triton`, Triton-Ascend is installed.
    """
    search_path = filter(
        None, [str(TORCH_NPU), triton and str(TRITON_ASCEND), os.environ.get("PYTHONPATH")]
    )
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(search_path),
        "TORCH_NPU_FALLBACK_CPU_DISABLE": "1",
        **variables,
    }


def emulate(*arguments, check=True, cwd=None, **variables):
    """Run ``ascend-emulate ARGUMENTS`` in `environment(**variables)`.

    With `check`, a failure shows the command's output.
    """
    done = subprocess.run(
        [sys.executable, "-m", "ascend_emulator", *map(str, arguments)],
        env=environment(**variables),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
    )
    if check and done.returncode != 0:
        raise AssertionError(f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}")
    return done


def emulate_python(*arguments, chip="a2", **options):
    """Run ``python ARGUMENTS`` on an emulated chip."""
    return emulate("--chip", chip, sys.executable, *arguments, **options)


def emulate_pytest(*files, chip, **variables):
    """Runs pytest on the emulator, for tests that fit no machine, such as those of two ranks."""
    options = ["-q", "--tb=short", "--maxfail=10", "-p", "no:cacheprovider"]
    emulate_python("-m", "pytest", *options, *files, chip=chip, **variables)
