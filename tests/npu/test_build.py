"""Building the launcher, and living without torch_npu. Nothing here needs the emulator."""

import os
import subprocess
import sys
import time

import pytest
from emulation import TORCH_NPU

import ascend_ops

BUILD = "import ascend_ops; print(ascend_ops.npu.build())"

# Stands in for the compiler, whose real output all emulated tests load. It notes each run, waits
# while the file `hold` exists, and writes its last argument.
COMPILER = """#!/bin/sh
here=$(dirname "$0")
for output; do :; done
echo "$output" >> "$here/runs"
while [ -e "$here/hold" ]; do sleep 0.05; done
echo built > "$output"
"""


def start(program, **variables):
    """Python beside a torch_npu that cannot start, for lack of an Ascend runtime."""
    search_path = os.pathsep.join(filter(None, [str(TORCH_NPU), os.environ.get("PYTHONPATH")]))
    variables = {"PYTHONPATH": search_path, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", **variables}
    return subprocess.Popen(
        [sys.executable, "-c", program],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_a_killed_build_and_then_several_ranks_at_once(tmp_path):
    compiler, runs, hold = (tmp_path / name for name in ("c++", "runs", "hold"))
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    hold.touch()
    # No virtual environment on the path: ninja has to be found all the same.
    variables = {
        "CXX": str(compiler),
        "XDG_CACHE_HOME": str(tmp_path / "a $cache"),
        "PATH": os.defpath,
    }

    def wait_for_runs(count, process):
        while not runs.exists() or len(runs.read_text().split()) < count:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)

    try:
        with start(BUILD, **variables) as killed:
            wait_for_runs(2, killed)
            killed.kill()
        ranks = [start(BUILD, **variables) for _ in range(3)]
        wait_for_runs(4, ranks[0])
    finally:
        hold.unlink()
    paths = {rank.communicate(timeout=120)[0].strip() for rank in ranks}

    assert [rank.returncode for rank in ranks] == [0] * 3, paths
    (library,) = tmp_path.rglob("*.so")
    assert paths == {str(library)}
    assert runs.read_text().split().count("launcher.o") == 2
    assert not list(tmp_path.rglob("build-*"))


def test_a_failed_build_shows_the_compilers_words_and_cpu_use_goes_on(tmp_path):
    program = f"""
import sys, torch, ascend_ops
print(ascend_ops.var_mean(torch.tensor([1.0, 3.0]))[0].item(), "torch_npu" in sys.modules)
{BUILD}
"""
    output = start(program, CXX="no-such-c++", XDG_CACHE_HOME=str(tmp_path)).communicate()[0]

    assert "2.0 False" in output
    assert "could not build the NPU launcher" in output and "no-such-c++: not found" in output
    assert not list(tmp_path.rglob("*.so"))


def test_building_without_torch_npu_says_what_to_install():
    with pytest.raises(ModuleNotFoundError, match="pip install 'torch-npu=="):
        ascend_ops.npu.build()
