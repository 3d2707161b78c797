import subprocess
import sys
from pathlib import Path


def test_converters():
    """In a process of its own, because importing torchair patches torch."""
    tests = Path(__file__).parent / "ge" / "converters.py"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "no:xdist"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tests], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
