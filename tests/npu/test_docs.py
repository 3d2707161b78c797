"""docs/npu.md and docs/emulator.md say what the code does."""

import dataclasses

from documentation import ROOT, blocks
from emulation import emulate_python

from ascend_ops.npu import CHIPS


def examples_in(language):
    return "\n".join(blocks(language, "docs/npu.md") + blocks(language, "docs/emulator.md"))


def test_the_python_examples_run(tmp_path):
    examples = tmp_path / "test_examples.py"
    examples.write_text(examples_in("python"))

    report = emulate_python("-m", "pytest", "-qs", examples, cwd=tmp_path).stdout

    assert "NPU: A2" in report and "2 passed" in report


def test_the_cpp_examples_are_lines_of_the_source():
    files = [*ROOT.glob("csrc/npu/*.cpp"), *ROOT.glob("emulator/aclnn/*")]
    source = {line.strip() for file in files for line in file.read_text().splitlines()}

    shown = {line.strip() for line in examples_in("cpp").splitlines()}

    assert shown and shown <= source


def test_the_table_of_chips_is_the_one_that_routes():
    table = ""
    for name, _, *abilities in map(dataclasses.astuple, CHIPS):
        table += f"| {' | '.join([name, *('yes' if has else 'no' for has in abilities)])} |\n"

    page = (ROOT / "docs/npu.md").read_text()
    assert f"---|\n{table}\n" in page, f"docs/npu.md should have:\n{table}"
