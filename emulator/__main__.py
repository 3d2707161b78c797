"""The ``ascend-emulate`` command."""

import argparse
import contextlib
import ctypes
import os
import re
import signal
import sys
from pathlib import Path

from ascend_emulator._build import library_folder
from ascend_emulator._installation import EmulatorError, find_installation
from ascend_emulator._toolkit import toolkit_variables
from ascend_emulator.report.command import line_variables, run_and_report

SOC_NAMES = {"a2": "Ascend910B1", "a3": "Ascend910_9391", "950": "Ascend950PR_9599"}
_PR_SET_TIMERSLACK = 29


def _gibibytes(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 2**-10 <= float(text) <= 2**20:
            return int(float(text) * 2**30)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of GiB between 0.001 and 1048576")


def _cann_version(text: str) -> str:
    found = re.fullmatch(r"(\d\d?)\.(\d\d?)(\.(\d\d?|RC\d)([.-](alpha|beta)\.?\d{1,3})?)?", text)
    # The sources of earlier releases are not published, so their calls are not known.
    if not found or (int(found[1]), int(found[2])) < (8, 5):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version from 8.5 on, such as 9.1.0")
    return text if text.count(".") > 1 else f"{text}.0"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ascend-emulate",
        description="Run a command on an emulated Ascend runtime, under the real torch_npu.",
    )
    parser.add_argument("--chip", type=str.lower, choices=SOC_NAMES, default="a2")
    parser.add_argument(
        "--cann",
        type=_cann_version,
        default="9.1.0",
        metavar="VERSION",
        help="the release of CANN, which decides the calls that a chip has (default: %(default)s)",
    )
    parser.add_argument(
        "--memory",
        type=_gibibytes,
        default="8",
        metavar="GIB",
        help="the memory of each device (default: %(default)s)",
    )
    parser.add_argument(
        "--report",
        action="store_true",
        help="at exit, print the lines that would be slow on a card",
    )
    parser.add_argument(
        "--report-file", type=Path, metavar="FILE", help="write the whole report to FILE as JSON"
    )
    parser.add_argument(
        "--estimate", action="store_true", help="estimate the time of each launch on a card"
    )
    parser.add_argument(
        "--timeline",
        type=Path,
        metavar="DIR",
        help="estimate, and write one core's timeline for each kernel to DIR as a Chrome trace",
    )
    parser.add_argument("--races", action="store_true", help="fail a call that is in a race")
    parser.add_argument(
        "--overruns",
        choices=("fail", "warn"),
        help="with warn, a kernel may leave its tensor if it stays inside the allocation",
    )
    parser.add_argument(
        "--trace", type=Path, metavar="FILE", help="write each call to FILE as a line of JSON"
    )
    parser.add_argument(
        "--calls",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="also model the calls in this C++ file or folder; may be repeated",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...")
    return parser


def _option_variables(arguments: argparse.Namespace) -> dict[str, str]:
    """Return the options as environment variables, and prepare the files and folders they name."""
    options = {
        "SOC": SOC_NAMES[arguments.chip],
        "CANN": arguments.cann,
        "MEMORY": arguments.memory,
        "ESTIMATE": int(arguments.estimate or arguments.timeline is not None),
        "RACES": int(arguments.races),
        "OVERRUNS": arguments.overruns,
    }
    if arguments.trace:
        arguments.trace.write_text("")
        options["TRACE"] = arguments.trace.absolute()
    if arguments.report_file:
        arguments.report_file.write_text("")
    if arguments.timeline:
        arguments.timeline.mkdir(parents=True, exist_ok=True)
        options["TIMELINE"] = arguments.timeline.absolute()
    return {f"ASCEND_EMULATOR_{name}": str(value) for name, value in options.items() if value}


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        parser.error("give a command to run")

    try:
        environment = os.environ | _option_variables(arguments)
        installation = find_installation()
        folder = library_folder(installation, arguments.calls)
        environment |= toolkit_variables(folder, installation.torch_npu.folder)
        environment |= line_variables(environment)
    except (EmulatorError, OSError) as error:
        sys.exit(f"ascend-emulate: {error}")
    search_path = filter(None, [str(folder), os.getenv("LD_LIBRARY_PATH")])
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(search_path)
    # With this variable, torch_npu would load a real CANN's operators ahead of the library path.
    environment.pop("ASCEND_CUSTOM_OPP_PATH", None)

    # Python ignores these signals, and the command would inherit that setting.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # For each device, a torch_npu thread polls with sleeps of a microsecond, which takes a tenth of
    # a core. The timer slack reduces that by letting sleeps end up to half a millisecond late.
    ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(500_000))
    try:
        if arguments.report or arguments.report_file:
            run_and_report(command, environment, arguments.report, arguments.report_file)
        os.execvpe(command[0], command, environment)
    except EmulatorError as error:
        sys.exit(f"ascend-emulate: {error}")
    except OSError as error:
        parser.exit(127, f"ascend-emulate: cannot run {command[0]}: {error.strerror}\n")


if __name__ == "__main__":
    main()
