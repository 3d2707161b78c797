"""Reads and runs the examples in the docs."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(language, page):
    """Returns a page's code blocks, except those directly under `<!-- not run: REASON -->`."""
    pattern = rf"(<!-- not run: [^\n]+ -->\n)?```{language}\n(.*?)```"
    found = re.findall(pattern, (ROOT / page).read_text(), re.DOTALL)
    return [code for excuse, code in found if not excuse]


def run_examples(page, folder):
    """Runs a page's Python blocks in order, as one script."""
    examples = blocks("python", page)
    assert examples
    (folder / "examples.py").write_text("\n".join(examples))
    output_of(sys.executable, "examples.py", cwd=folder)


def output_of(*command, cwd=None):
    """Runs a command and returns its output. A failure shows all that it printed."""
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
