"""The modelled calls, on each chip."""

from pathlib import Path

import pytest
from emulation import CHIPS, emulate_pytest

EMULATED = Path(__file__).with_name("emulated")


@pytest.mark.parametrize(("chip", "queue"), zip(CHIPS, "01", strict=False))
def test_calls(chip, queue):
    emulate_pytest(*sorted(EMULATED.glob("calls/*.py")), chip=chip, TASK_QUEUE_ENABLE=queue)
