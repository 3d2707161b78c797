"""Runs the fused routes, which need Triton-Ascend, on each emulated chip."""

from pathlib import Path

import pytest
from emulation import CHIPS, emulate_pytest

EMULATED = Path(__file__).with_name("emulated")


@pytest.mark.parametrize("chip", CHIPS)
def test_fused_routes(chip):
    """The table's samples on those routes, and every file that is named after them."""
    files = [f"{EMULATED / 'table.py'}::test_sample", *sorted(EMULATED.glob("fused_*.py"))]
    emulate_pytest(*files, "-k", "fused", chip=chip, triton=True)
