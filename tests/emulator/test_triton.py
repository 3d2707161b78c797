"""Triton-Ascend's kernels on the emulator, through Huawei's own compiler and launcher."""

from pathlib import Path

import pytest
from documentation import blocks
from emulation import emulate_pytest, emulate_python

KERNELS = Path(__file__).parent / "emulated" / "triton_kernels"


@pytest.mark.parametrize("chip", ["a2", "950"])
def test_the_language_and_faulty_launches(chip):
    files = KERNELS / "language.py", KERNELS / "launches.py"
    emulate_pytest(*files, chip=chip, triton=True, TASK_QUEUE_ENABLE="0")


def test_the_a2s_earlier_stage_gives_the_same_values():
    emulate_pytest(
        KERNELS / "language.py", chip="a2", triton=True, ASCEND_EMULATOR_KERNEL_STAGE="linalg"
    )


def test_the_queue_graphs_and_the_autotuner_on_the_a3():
    emulate_pytest(KERNELS / "queued.py", chip="a3", triton=True)


def test_inductor_with_its_compiling_processes():
    # With CI set, torch forbids the fallbacks that torch_npu asks for, as the manual says.
    variables = {"TORCHINDUCTOR_COMPILE_THREADS": "2", "CI": ""}
    emulate_pytest(KERNELS / "inductor.py", chip="a2", triton=True, **variables)


def test_the_docs_example(tmp_path):
    example = tmp_path / "example.py"
    example.write_text("\n".join(blocks("python", "docs/emulator-triton.md")))
    emulate_python(example, triton=True)
