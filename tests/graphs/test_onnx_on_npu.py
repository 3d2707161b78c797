from pathlib import Path

from emulation import emulate_pytest


def test_a_loaded_module_runs_on_an_emulated_npu():
    emulate_pytest(Path(__file__).with_name("emulated") / "loaded_module.py", chip="a2")
