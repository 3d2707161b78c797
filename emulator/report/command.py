"""Runs the command as a child process, so that there is a report however the command ends."""

import json
import os
import resource
import signal
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from ascend_builder import cache_folder
from ascend_emulator._installation import EmulatorError
from ascend_emulator.report.summary import summarize
from ascend_emulator.report.text import as_text

_PASSED_ON = {
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
}


def line_variables(environment: dict[str, str]) -> dict[str, str]:
    """Return variables that say which folders' lines to hide, and which to show with a caller."""
    caches = (environment.get(name) for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"))
    folders = {
        "ASCEND_EMULATOR_TORCH_FOLDERS": [
            *_package_folders("torch", "torch_npu", "functorch", "triton", "ascend_emulator"),
            *filter(None, caches),
            str(cache_folder()),
        ],
        # Any folder named site-packages also counts as a library.
        "ASCEND_EMULATOR_LIBRARY_FOLDERS": [
            *_package_folders("ascend_ops", "torchvision"),
            sysconfig.get_path("stdlib"),
        ],
    }
    return {name: "\n".join(map(os.path.realpath, paths)) for name, paths in folders.items()}


def _package_folders(*names: str) -> list[str]:
    specs = filter(None, map(find_spec, names))
    return [os.path.dirname(spec.origin) for spec in specs if spec.origin]


def run_and_report(
    command: list[str], environment: dict[str, str], show: bool, file: Path | None
) -> NoReturn:
    """Run the command, print the report if `show`, write it to `file`, and exit as it did."""
    with tempfile.TemporaryDirectory(prefix="ascend-emulate-") as folder:
        status = _run(command, environment | {"ASCEND_EMULATOR_REPORT": folder})
        report = {
            "chip": environment["ASCEND_EMULATOR_SOC"],
            "cann": environment["ASCEND_EMULATOR_CANN"],
            "device_memory": int(environment["ASCEND_EMULATOR_MEMORY"]),
            "estimates": environment.get("ASCEND_EMULATOR_ESTIMATE") == "1",
            "exit_status": status,
            **summarize(Path(folder).iterdir()),
        }
    if show:
        print(as_text(report), file=sys.stderr, flush=True)
    if file:
        try:
            file.write_text(json.dumps(report, indent=1) + "\n")
        except OSError as error:
            raise EmulatorError(f"cannot write {file}: {error.strerror}") from None
    if status < 0:
        # Do not overwrite the command's core dump.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def _run(command: list[str], environment: dict[str, str]) -> int:
    """Return the exit status, or the negative number of the signal that ended the command."""
    awaited = {signal.SIGCHLD, *_PASSED_ON}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If SIGCHLD is ignored, the status is lost.
    try:
        child = os.posix_spawnp(command[0], command, environment, setsigmask=mask)
        while True:
            received = signal.sigwaitinfo(awaited)
            if received.si_signo == signal.SIGCHLD:
                ended, status = os.waitpid(child, os.WNOHANG)
                if ended:
                    return os.waitstatus_to_exitcode(status)
            elif received.si_pid:  # A terminal's signal has no sender, and reaches the child too.
                os.kill(child, received.si_signo)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
