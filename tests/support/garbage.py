"""A pytest plugin that makes Python's garbage collector run less often, also in child processes.

torch and its compiler hold half a million objects. Going through them again and again takes a
third of a short process's time, and a fifth of a long one's.
"""

import gc
import os
import runpy
from pathlib import Path

import pytest

STARTUP = Path(__file__).with_name("startup")

runpy.run_path(str(STARTUP / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(STARTUP)]))


@pytest.fixture(scope="module", autouse=True)
def spare_what_earlier_files_left():
    gc.collect()
    gc.freeze()
