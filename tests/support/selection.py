"""A pytest plugin that decides which tests belong to this process, and in what order they run."""

import itertools
import os
import re
from collections import Counter

import pytest
from support.machines import MACHINES, NAME_VARIABLE, USUAL

import ascend_emulator
from ascend_ops.testing import TABLE

EMULATED = ascend_emulator.is_active()
# None under a plain `ascend-emulate pytest`, which runs all that it is given on its own chip.
MACHINE = os.environ.get(NAME_VARIABLE)
_LONG_FILE, _PIECE = 100, 16  # tests
_FILES = {row.name: row.file for row in TABLE}
_OPERATOR = re.compile(rf"(?<![a-z])({'|'.join(sorted(_FILES, key=len, reverse=True))})(?![a-z\d])")


def pytest_addoption(parser):
    parser.addoption("--operator", choices=list(_FILES), help="run only this operator's tests")


def pytest_ignore_collect(collection_path, config):
    """Skips other processes' files. pytest does not call this for a file on the command line."""
    if not collection_path.match("test_*.py"):
        return None
    if ("emulated" in collection_path.relative_to(config.rootpath).parts) != EMULATED:
        return True
    # Importing every file would take longer than the few tests of such a machine.
    return True if MACHINE not in (None, *USUAL) and not _names(collection_path, MACHINE) else None


@pytest.hookimpl(tryfirst=True)  # before -m reads the marks
def pytest_collection_modifyitems(config, items):
    operator = config.getoption("operator")
    kept, dropped = [], []
    for item in items:
        wanted = _runs_here(item) and (not operator or _FILES[operator] in _subjects(item))
        (kept if wanted else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept

    if hasattr(config, "workerinput"):
        # Files of few tests start processes and take longest. Run last, they leave a worker idle.
        counts = Counter(item.path for item in items)
        items.sort(key=lambda item: (counts[item.path], item.path))
        for path, tests in itertools.groupby(items, lambda item: item.path):
            _share_out(path, list(tests))
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)


def pytest_sessionfinish(session, exitstatus):
    """Lets a process pass if a marker or `--operator` left it no test."""
    narrowed = session.config.getoption("markexpr") or session.config.getoption("operator")
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and narrowed:
        session.exitstatus = pytest.ExitCode.OK


def _share_out(path, tests):
    """Gives a worker a whole file, or a piece of a long file whose tests share no fixture."""
    is_whole = len(tests) < _LONG_FILE or 'scope="module"' in path.read_text()
    for number, test in enumerate(tests):
        piece = 0 if is_whole else number // _PIECE
        test.add_marker(pytest.mark.xdist_group(f"{path.stem}.{piece}"))


def _runs_here(item):
    """Returns whether the test runs on this machine, and marks it if it is slow here."""
    mark = item.get_closest_marker("machines")
    if mark is None:
        if USUAL[1] == MACHINE:
            item.add_marker("slow")
        return MACHINE in (None, *USUAL)
    slow_on = mark.kwargs.get("slow", ())
    for name in (*mark.args, *slow_on):
        if name not in MACHINES or not _names(item.path, name):
            raise pytest.UsageError(
                f"{item.nodeid}: machines must be among {list(MACHINES)}, "
                f"and written out in the test's file, got {name!r}"
            )
    if MACHINE in slow_on or (MACHINE and not MACHINES[MACHINE].quick):
        item.add_marker("slow")
    return MACHINE in (None, *mark.args, *slow_on)


def _names(path, machine):
    return f'"{machine}"' in path.read_text()


def _subjects(item):
    """Returns the operators in the test's name and parameters, or else in its file's name."""
    return {
        _FILES[name] for name in _OPERATOR.findall(item.name) or _OPERATOR.findall(item.path.stem)
    }
