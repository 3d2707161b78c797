"""`python -m ascend_ops run`: executes a plain Python with this folder on its PYTHONPATH.

So the program's arguments, signals and exit status are Python's own, and `sitecustomize.py` here
reaches the processes that it starts too.

`ascend_ops` imports this module first, and the process is replaced during that import. Loading
torch would cost seconds, change the environment, and under OMP_PROC_BIND pin the program to one
core.
"""

import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

SUMMARY = "run a Python program, and apply each patch when it imports that library"
_USAGE = "usage: python -m ascend_ops run (SCRIPT | -m MODULE) [ARGUMENTS...]"


def run(program: Sequence[str], python_options: Sequence[str] = ()) -> NoReturn:
    match program:
        case ["-h" | "--help", *_]:
            print(f"{_USAGE}\n\n{SUMMARY}")
            sys.exit()
        case ["-m", _, *_]:
            pass
        case [script, *_] if not script.startswith("-"):
            pass
        case _:
            _refuse(f"needs a script, or -m and a module, got {list(program[:1])}")
    if sys.flags.ignore_environment or sys.flags.no_site:
        _refuse("cannot patch under Python's options -E, -I and -S")
    search_path = filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(search_path), "ASCEND_OPS_RUN_PREFIX": sys.prefix}
    os.execve(sys.executable, [sys.executable, *python_options, *program], os.environ | variables)


def _refuse(reason: str) -> NoReturn:
    print(f"{_USAGE}\npython -m ascend_ops run: {reason}", file=sys.stderr)
    sys.exit(2)


def _run_if_asked() -> None:
    """Runs the program if the command is `python -m ascend_ops run`.

    While Python imports the package that -m names, sys.argv is "-m" followed by the arguments.
    """
    if sys.argv[:1] != ["-m"]:
        return
    arguments = sys.argv[1:]
    options = "\0".join(["", *sys.orig_argv[1 : len(sys.orig_argv) - len(arguments)]])
    # Options may share one word, as in -um or -mascend_ops.
    options, is_ours = re.subn(r"(\x00-|(?<=[a-zA-Z]))m\x00?ascend_ops$", "", options)
    # torch.distributed.launch inserts this option before the arguments, so it precedes "run".
    rank = [word for word in arguments[:1] if re.match(r"--local[-_]rank=", word)]
    command, *program = arguments[len(rank) :] or [""]
    if is_ours and command == "run":
        named = 2 if program[:1] == ["-m"] else 1
        run([*program[:named], *rank, *program[named:]], options.split("\0")[1:])


_run_if_asked()
