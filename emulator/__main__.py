"""The ``ascend-emulate`` command."""

import argparse
import os
import signal
import sys
from pathlib import Path

from ascend_emulator._build import library_folder
from ascend_emulator._installation import EmulatorError, find_installation
from ascend_emulator._toolkit import toolkit_variables

SOC_NAMES = {"a2": "Ascend910B1", "a3": "Ascend910_9391", "950": "Ascend950PR_9599"}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="ascend-emulate",
        description="Run a command on an emulated Ascend runtime, under the real torch_npu.",
    )
    parser.add_argument("--chip", type=str.lower, choices=SOC_NAMES, default="a2")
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
    arguments = parser.parse_args()
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        parser.error("give a command to run")

    environment = dict(os.environ, ASCEND_EMULATOR_SOC=SOC_NAMES[arguments.chip])
    try:
        if arguments.trace:
            arguments.trace.write_text("")
            environment["ASCEND_EMULATOR_TRACE"] = str(arguments.trace.absolute())
        installation = find_installation()
        folder = library_folder(installation, arguments.calls)
        environment |= toolkit_variables(folder, installation.torch_npu.folder)
    except (EmulatorError, OSError) as error:
        sys.exit(f"ascend-emulate: {error}")
    search_path = filter(None, [str(folder), os.getenv("LD_LIBRARY_PATH")])
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(search_path)
    # Through this, torch_npu would load a real CANN's operators ahead of the library path.
    environment.pop("ASCEND_CUSTOM_OPP_PATH", None)

    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        parser.exit(127, f"ascend-emulate: cannot run {command[0]}: {error.strerror}\n")


if __name__ == "__main__":
    main()
