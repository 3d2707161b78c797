"""DTensor and DDP on two local gloo processes, which start once and run all of `ranks.py`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import ranks


@pytest.fixture(scope="module")
def failures_by_rank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", ranks.__name__, str(rank), folder, "cpu", "gloo"],
            cwd=Path(__file__).parents[1],
        )
        for rank in range(ranks.RANKS)
    ]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0] * ranks.RANKS
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks.RANKS)]


@pytest.mark.parametrize("name", ranks.CHECKS)
def test_on_two_ranks(failures_by_rank, name):
    for failures in failures_by_rank:
        if failures[name] is not None:
            pytest.fail(failures[name], pytrace=False)
