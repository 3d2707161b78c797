"""Every row of the operator table, in every mode and on every CPU kernel."""

import inspect

import pytest
from support.documentation import ROOT

import ascend_ops
from ascend_ops.testing import MODES, TABLE, checks


def test_every_public_operator_has_a_row():
    public = {name for name in ascend_ops.__all__ if inspect.isfunction(getattr(ascend_ops, name))}
    switches = {name for name in public if name.startswith(("patch_", "unpatch_", "empty_"))}
    assert public - switches - {"static_detector"} == {row.name for row in TABLE}


def test_every_operator_has_benchmarks():
    assert {row.file for row in TABLE} <= {path.stem for path in ROOT.glob("benchmarks/cases/*.py")}


SLOW_MODES = ("opcheck", "compile_samples", "inductor")
QUICK_MODES = [mode for mode in MODES if mode not in SLOW_MODES]


@pytest.mark.parametrize("check", checks(*TABLE, devices=["cpu"], modes=QUICK_MODES), ids=str)
def test_row(check):
    check()


@pytest.mark.slow
@pytest.mark.parametrize("check", checks(*TABLE, devices=["cpu"], modes=SLOW_MODES), ids=str)
def test_row_in_the_modes_that_compile_most(check):
    check()
