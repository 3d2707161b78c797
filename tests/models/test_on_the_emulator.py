"""Runs the models in ``emulated/`` under the real torch_npu, on each emulated chip."""

from pathlib import Path

import pytest
from emulation import CHIPS, emulate_pytest


@pytest.mark.parametrize("chip", CHIPS)
def test_models(chip):
    folder = Path(__file__).with_name("emulated")
    emulate_pytest(folder / "detectors.py", folder / "pretrained.py", chip=chip)
