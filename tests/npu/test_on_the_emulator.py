"""Runs the NPU tests in ``emulated/`` under the real torch_npu, on each emulated chip."""

import re
from pathlib import Path

import pytest
from emulation import CHIPS, emulate_pytest, emulate_python

EVERYWHERE = ["table.py", "values.py", "training.py"]


@pytest.mark.parametrize(
    ("chip", "task_queue", "more"),
    [
        (
            "a2",
            "1",
            ["modes.py", "launches.py", "lean_routes.py", "private_formats.py"],
        ),
        ("a2", "0", []),
        ("950", "1", []),
        ("950", "0", ["modes.py", "launches.py", "lean_routes.py"]),
        ("a2", "2", []),
    ],
    ids=lambda value: value if isinstance(value, str) else "more" if value else "core",
)
def test_operators(chip, task_queue, more):
    # failures.py comes last, because it ends by stopping torch_npu's task queue.
    files = [
        Path(__file__).with_name("emulated") / name for name in [*EVERYWHERE, *more, "failures.py"]
    ]
    emulate_pytest(*files, chip=chip, TASK_QUEUE_ENABLE=task_queue)


@pytest.mark.parametrize("chip", CHIPS)
def test_fused_routes(chip):
    folder = Path(__file__).with_name("emulated")
    files = [folder / "table.py", *sorted(folder.glob("fused_*.py"))]
    emulate_pytest(*files, "-k", "fused", chip=chip, triton=True)


@pytest.mark.parametrize("chip", CHIPS)
def test_patch_complex(chip):
    # Not emulate_pytest: torch_npu leaks the handles of the calls that are meant to be refused.
    file = Path(__file__).with_name("emulated") / "complex_patch.py"
    emulate_python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", file, chip=chip)


def test_the_table_when_every_tensor_is_a_poisoned_allocation_of_its_own():
    """torch_npu's cache would hand out memory that holds an earlier, perhaps right, result."""
    table = Path(__file__).with_name("emulated") / "table.py"
    emulate_pytest(f"{table}::test_sample", chip="a2", PYTORCH_NO_NPU_MEMORY_CACHING="1")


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
    assert "aclnnVarMean" in report and re.search(r"var_mean .* passed  .*aclnn, stock", report)
    assert re.search(r"\n  nms +host", report)
