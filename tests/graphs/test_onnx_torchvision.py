import os
import subprocess
import sys
from pathlib import Path

from emulation import TORCHVISION


def test_torchvisions_models_export_and_load():
    """In a process of its own, since the patch must come before torchvision's import."""
    file = Path(__file__).with_name("with_torchvision") / "whole_models.py"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", file],
        env={**os.environ, "PYTHONPATH": str(TORCHVISION)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
