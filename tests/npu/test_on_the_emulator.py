"""Runs the NPU tests in ``emulated/`` under the real torch_npu, on each emulated chip."""

import re
from pathlib import Path

import pytest
from emulation import CHIPS, emulate_pytest, emulate_python

EMULATED = Path(__file__).with_name("emulated")
ON_EACH_CHIP = ["table.py", "values.py", "training.py", "modes.py", "launches.py", "lean_routes.py"]


def run(names, chip, task_queue):
    # failures.py comes last, because it ends by stopping torch_npu's task queue.
    files = [EMULATED / name for name in [*names, "failures.py"]]
    emulate_pytest(*files, chip=chip, TASK_QUEUE_ENABLE=task_queue)


def test_an_a2_with_the_usual_task_queue():
    run([*ON_EACH_CHIP, "private_formats.py"], "a2", "1")


def test_a_950_with_no_task_queue():
    run(ON_EACH_CHIP, "950", "0")


@pytest.mark.parametrize(("chip", "task_queue"), [("a2", "0"), ("a2", "2"), ("950", "1")])
def test_the_other_task_queues(chip, task_queue):
    """Only launches differ, so one pass over the samples will do. This one checks their stream."""
    run(["table.py::test_work_goes_to_the_tensors_device_and_its_current_stream"], chip, task_queue)


def test_the_table_when_every_tensor_is_a_poisoned_allocation_of_its_own():
    """torch_npu's cache would hand out memory that holds an earlier, perhaps right, result."""
    emulate_pytest(EMULATED / "table.py::test_sample", chip="a2", PYTORCH_NO_NPU_MEMORY_CACHING="1")


@pytest.mark.parametrize("chip", CHIPS)
def test_fused_routes(chip):
    files = [EMULATED / "table.py", *sorted(EMULATED.glob("fused_*.py"))]
    # The chips share the code that picks a stream.
    chosen = "fused" if chip == "a2" else "fused and not current_stream"
    emulate_pytest(*files, "-k", chosen, chip=chip, triton=True)


@pytest.mark.parametrize("chip", CHIPS)
def test_patch_complex(chip):
    # Not emulate_pytest: torch_npu leaks the handles of the calls that are meant to be refused.
    file = EMULATED / "complex_patch.py"
    emulate_python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", file, chip=chip)


@pytest.mark.parametrize("order", ["ascend_ops, torch_npu", "torch_npu, ascend_ops"])
def test_either_import_order(order):
    program = (
        f"import {order}, torch;"
        "print(ascend_ops.complex(*torch.tensor([1.0, 2.0]).npu()).item(),"
        " hasattr(torch.ops.ascend_ops_npu, 'declare'))"
    )
    done = emulate_python("-c", program, TORCH_DEVICE_BACKEND_AUTOLOAD="0")

    assert done.stdout == "(1+2j) True\n"


def test_check_covers_the_npu_and_says_that_it_is_emulated():
    report = emulate_python("-m", "ascend_ops", "check").stdout

    assert "npu:1" in report and "no Ascend hardware" in report
    assert re.search(r"var_mean .* passed  aclnn, stock\n", report)  # Triton is not installed
    assert re.search(r"\n  nms +fused, host", report)
