"""The command line: `python -m ascend_ops check`, `tune`, `build` and `run`."""

import argparse
import sys
from pathlib import Path

from ascend_ops import _run, npu
from ascend_ops.testing import MODES
from ascend_ops.testing.check import check
from ascend_ops.testing.user_rows import OURS, rows_in
from ascend_ops.tuning.tune import tune


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ascend_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    checking = commands.add_parser(
        "check", help="run every operator against NumPy, on every device and route present"
    )
    checking.add_argument(
        "--modes",
        nargs="+",
        choices=[*MODES, "all"],
        default=["values", "bad_calls"],
        metavar="MODE",
        help="some of %(choices)s; by default values and bad_calls",
    )
    tuning = commands.add_parser(
        "tune", help="check and time each route on this card, and use the fused ones that win"
    )
    tuning.add_argument(
        "--save", type=Path, metavar="FILE", help="also write every measurement to FILE, as JSON"
    )
    for command in (checking, tuning):
        command.add_argument(
            "--rows",
            default=OURS,
            metavar="MODULE",
            help="take the rows of your own operators from this module or .py file",
        )
        command.add_argument(
            "--operators", nargs="+", default=[], metavar="NAME", help="only these"
        )
    commands.add_parser("build", help="compile the NPU launcher now, not on first use")
    commands.add_parser("run", help=_run.SUMMARY)
    if sys.argv[1:2] == ["run"]:  # reached from a debugger, but not from plain Python
        _run.run(sys.argv[2:])
    options = parser.parse_args()
    if options.command == "build":
        print(npu.build())
        return 0
    try:
        rows = rows_in(options.rows)
        names = [row.name for row in rows if options.command == "check" or not row.view]
        if unknown := [name for name in options.operators if name not in names]:
            raise ValueError(f"--operators must be among {names}, got {unknown}")
        if options.command == "tune" and options.save:
            options.save.open("a").close()  # report a bad path before the long run starts
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if options.command == "tune":
        return 0 if tune(options.rows, options.operators, options.save) else 1
    chosen = [row for row in rows if row.name in (options.operators or names)]
    return 0 if check(chosen, list(MODES) if "all" in options.modes else options.modes) else 1


if __name__ == "__main__":
    sys.exit(main())
