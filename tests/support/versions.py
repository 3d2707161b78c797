"""Tests the wheel beside other releases of torch_npu. `make test-versions` runs this.

For each release, it builds the launcher and the emulator. If the CPU build of the matching torch is
available, it then checks every operator on the CPU and on the emulator. Otherwise it only builds,
against the installed torch.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
HOME = ROOT / ".venv-versions"
RELEASES = [
    "2.10.0",  # the oldest: no include/acl, and SetExecConfig
    "2.12.0.post2",  # include/acl, and SetExecConfig
    "2.12.0.post3",  # ApplyDeterministicLevel
    "2.15.0.post1",  # the newest
]
ON_THE_EMULATOR = [
    ROOT / "tests/operators/emulated/test_table_npu.py",
    ROOT / "tests/npu/emulated/test_transfers.py",
    ROOT / "tests/npu/emulated/test_failures.py",
]
ON_THE_CPU = [
    ROOT / f"tests/operators/test_{name}_cpu.py" for name in ("table", "modes", "compile")
]
ON_THE_CPU += [
    ROOT / f"tests/library/test_{name}.py" for name in ("operator", "shortcut", "blocks")
]
PYTEST = ["-m", "pytest", "-q", "--tb=short", "--durations=5", "-m", "not slow"]

BUILD = """
import ascend_ops, torch
from ascend_builder import Installation, find_package, run
from ascend_emulator._build import library_folder

def symbols(library, kinds):
    lines = map(str.split, run("nm", "--portability", "--dynamic", library).splitlines())
    return {name for name, kind, *_ in lines if kind in kinds and "@" not in name}

installation = Installation(find_package("torch"), find_package("torch_npu"))
libs = [library_folder(installation) / "libascendcl.so"]
libs += [file for package in installation for file in package.folder.glob("lib/lib*.so")]
missing = symbols(ascend_ops.npu.build(), "U").difference(*(symbols(x, "BDRTVWu") for x in libs))
assert not missing, f"the launcher needs {missing}"
"""


def succeeds(*command, **variables):
    print("+", *(str(word).strip().partition("\n")[0] for word in command), flush=True)
    return subprocess.run(command, env=os.environ | variables, cwd=HOME).returncode == 0


def python_with_cpu_torch(minor, index):
    """Installs conda-forge's build if micromamba is installed, and otherwise PyTorch's own."""
    folder = HOME / f"torch-{minor}"
    python, ready = folder / "bin/python", folder / "ready"
    if not ready.exists():
        install = [python, "-m", "pip", "install", "-q"]
        if shutil.which("micromamba"):
            create = ["micromamba", "create", "-y", "--override-channels", "-c", "conda-forge"]
            steps = [[*create, "-p", folder, "python<3.14", "pip", f"pytorch-cpu={minor}"]]
        else:
            steps = [[sys.executable, "-m", "venv", folder]]
            steps += [[*install, "--extra-index-url", index, f"torch=={minor}.0+cpu"]]
        steps += [[*install, "numpy", "packaging", "llvmlite", "pyyaml", "pytest", "hypothesis"]]
        if not all(succeeds(*step) for step in steps):
            return None
        ready.touch()
    return python


def install(python, folder, requirement):
    options = ["-q", "--no-deps", "--no-compile", "--upgrade", "--target", folder]
    subprocess.run([python, "-m", "pip", "install", *options, requirement], check=True)


def outcome(release, index):
    minor = ".".join(release.split(".")[:2])
    python = python_with_cpu_torch(minor, index)
    # Its wheel is for one version of Python.
    torch_npu = HOME / f"torch-npu-{release}{'' if python else '-here'}"
    if not torch_npu.exists():
        install(python or sys.executable, torch_npu, f"torch-npu=={release}")
    paths = {"PYTHONPATH": f"{torch_npu}:{HOME / 'wheel'}"}

    if not succeeds(
        python or sys.executable, "-c", BUILD, TORCH_DEVICE_BACKEND_AUTOLOAD="0", **paths
    ):
        return "FAILED to build"
    if python is None:
        return f"built against this torch; NOT RUN, for lack of a CPU build of torch {minor}"
    runs = {"CPU": succeeds(python, *PYTEST, *ON_THE_CPU, PYTHONPATH=str(HOME / "wheel"))}
    for chip in ("a2", "950"):
        command = [python, "-m", "ascend_emulator", "--chip", chip, python, *PYTEST]
        variables = {"TORCH_NPU_FALLBACK_CPU_DISABLE": "1", "TASK_QUEUE_ENABLE": "1", **paths}
        runs[chip] = succeeds(*command, *ON_THE_EMULATOR, ASCEND_OPS_TEST_MACHINE=chip, **variables)
    failed = [place for place, passed in runs.items() if not passed]
    return f"FAILED on: {', '.join(failed)}" if failed else "passed on the CPU and on both chips"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel", type=Path, required=True)
    parser.add_argument("--index", required=True, help="of torch's CPU builds")
    parser.add_argument("--must-run", action="store_true", help="fail without such a build")
    parser.add_argument("releases", nargs="*", default=RELEASES)
    arguments = parser.parse_args()
    HOME.mkdir(exist_ok=True)
    install(sys.executable, HOME / "wheel", arguments.wheel)
    outcomes = {release: outcome(release, arguments.index) for release in arguments.releases}
    for release, text in outcomes.items():
        print(f"torch_npu {release}: {text}")
    bad = ("FAILED", "built") if arguments.must_run else "FAILED"
    sys.exit(any(text.startswith(bad) for text in outcomes.values()))


if __name__ == "__main__":
    main()
