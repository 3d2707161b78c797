"""Runs the models in ``emulated/`` under the real torch_npu, on each emulated chip."""

from pathlib import Path

import pytest
from emulation import CHIPS, emulate_pytest


@pytest.mark.parametrize("chip", CHIPS)
def test_models(chip):
    files = sorted(Path(__file__).with_name("emulated").glob("*.py"))
    emulate_pytest(*(file for file in files if file.stem != "conftest"), chip=chip)
