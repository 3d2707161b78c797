"""The emulated machines that the tests in folders named ``emulated`` run on.

A chip and torch_npu's settings are fixed when a process starts, so each machine is one run of
pytest. ``python -m support.machines NAME [PYTEST ARGUMENTS]`` starts it, as `make test-on-NAME`
does. Without a name it prints the names, or with ``--quick`` those that `make test` starts.
"""

import os
import sys
from dataclasses import dataclass, field

from support.documentation import ROOT
from support.emulation import environment

NAME_VARIABLE = "ASCEND_OPS_TEST_MACHINE"


@dataclass(frozen=True)
class Machine:
    chip: str
    task_queue: int
    variables: dict[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()  # of ascend-emulate
    quick: bool = True  # if False, all its tests count as slow, and `make test` does not start it


MACHINES = {
    "a2": Machine("a2", 1),
    "950": Machine("950", 0),
    "a2-queue0": Machine("a2", 0),
    "a2-queue2": Machine("a2", 2, quick=False),
    "a3": Machine("a3", 1, quick=False),
    # Every tensor is an allocation of its own, so a read past its end is caught.
    "a2-uncached": Machine("a2", 1, {"PYTORCH_NO_NPU_MEMORY_CACHING": "1"}, quick=False),
    "a2-races": Machine("a2", 1, options=("--races",), quick=False),
    "a2-races-queue0": Machine("a2", 0, options=("--races",)),
    "a2-linalg": Machine("a2", 1, {"ASCEND_EMULATOR_KERNEL_STAGE": "linalg"}, quick=False),
    # torch_npu's Inductor patches the process. With CI set, torch forbids its fallbacks.
    "a2-inductor": Machine("a2", 1, {"TORCHINDUCTOR_COMPILE_THREADS": "2", "CI": ""}, quick=False),
    "a2-echo": Machine("a2", 1, options=("--calls", str(ROOT / "tests/npu/emulated/echo.cpp"))),
    # These come last, and find the kernels that the 950 above has compiled.
    "950-queue1": Machine("950", 1, quick=False),
    "950-cann9.0": Machine("950", 0, options=("--cann", "9.0.0"), quick=False),
    "950-cann9.2": Machine("950", 0, options=("--cann", "9.2.0-beta.1"), quick=False),
    "950-races": Machine("950", 0, options=("--races",), quick=False),
}
USUAL = ("a2", "950")  # for a test that names no machine; on the 950 it counts as slow


def start(name, arguments):
    machine = MACHINES[name]
    variables = {NAME_VARIABLE: name, "TASK_QUEUE_ENABLE": str(machine.task_queue)}
    emulator = [sys.executable, "-m", "ascend_emulator", "--chip", machine.chip, *machine.options]
    os.execve(
        sys.executable,
        [*emulator, sys.executable, "-m", "pytest", *arguments],
        environment(triton=True, **variables, **machine.variables),
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--quick"]:
        print(*(name for name, machine in MACHINES.items() if machine.quick))
    elif sys.argv[1:]:
        start(sys.argv[1], sys.argv[2:])
    else:
        print(*MACHINES)
