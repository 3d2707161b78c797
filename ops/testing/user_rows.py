"""Finds the rows that `check` and `tune` are asked to run."""

import importlib
import sys
from pathlib import Path

from ascend_ops.testing.table import Row

OURS = "ascend_ops.testing.rows"


def rows_in(source: str) -> list[Row]:
    """Returns each `Row` in a module, alone or in a list. `source` is a module name or .py file."""
    name = source
    if source.endswith(".py"):
        if not Path(source).is_file():
            raise ValueError(f"--rows must be a module or a Python file, got {source!r}")
        sys.path.insert(0, str(Path(source).resolve().parent))
        name = Path(source).stem
    try:
        values = vars(importlib.import_module(name)).values()
    except ModuleNotFoundError as error:
        raise ValueError(f"--rows cannot import {source!r}: {error}") from error
    items = (item for v in values for item in (v if isinstance(v, (list, tuple)) else [v]))
    if not (rows := {id(item): item for item in items if isinstance(item, Row)}):
        raise ValueError(f"--rows must be a module that has a Row, got {source!r}")
    return list(rows.values())
