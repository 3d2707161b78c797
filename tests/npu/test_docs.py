"""docs/npu.md and docs/emulator.md say what the code does."""

import dataclasses
import re
from pathlib import Path

from emulation import emulate_python

from ascend_ops.npu import CHIPS

ROOT = Path(__file__).parents[2]
NPU, EMULATOR = ((ROOT / "docs" / name).read_text() for name in ("npu.md", "emulator.md"))


def blocks(language, page):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_python_examples_run(tmp_path):
    examples = tmp_path / "test_examples.py"
    examples.write_text("\n".join(blocks("python", NPU + EMULATOR)))

    report = emulate_python("-m", "pytest", "-qs", examples, cwd=tmp_path).stdout

    assert "NPU: A2" in report and "2 passed" in report


def test_the_cpp_examples_are_lines_of_the_source():
    files = [*ROOT.glob("csrc/npu/*.cpp"), *ROOT.glob("emulator/aclnn/*")]
    source = {line.strip() for file in files for line in file.read_text().splitlines()}

    shown = {line.strip() for line in "".join(blocks("cpp", NPU + EMULATOR)).splitlines()}

    assert shown and shown <= source


def test_the_table_of_chips_is_the_one_that_routes():
    table = ""
    for name, _, *abilities in map(dataclasses.astuple, CHIPS):
        table += f"| {' | '.join([name, *('yes' if has else 'no' for has in abilities)])} |\n"

    assert f"---|\n{table}\n" in NPU, f"docs/npu.md should have:\n{table}"
