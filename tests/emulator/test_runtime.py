"""HCCL, failures and signals, under the real torch_npu."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.documentation import blocks
from support.emulation import emulate, emulate_pytest, emulate_python

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.slow
def test_collectives(tmp_path):
    def run(rank):
        file, store = PROGRAMS / "collectives.py", str(tmp_path / "store")
        variables = {"HCCL_EXEC_TIMEOUT": "120", "ASCEND_EMULATOR_RACES": "1"}
        emulate_pytest(file, chip="a2", RANK=rank, STORE=store, **variables)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, "01"))


# The thread stands for autograd's, which still needs the GIL after `backward` has returned.
# Exit handlers run last to first, so torch_npu's runs between these two.
THREAD_AT_EXIT = """
import atexit, sys, threading
exiting, ran = threading.Event(), []
atexit.register(lambda: print(len(ran)))
import torch
torch.ones(2).npu()
threading.Thread(target=lambda: ran.append(exiting.wait()), daemon=True).start()
atexit.register(exiting.set)
sys.setswitchinterval(100)
"""


def test_other_threads_get_the_gil_before_python_ends():
    assert emulate_python("-c", THREAD_AT_EXIT).stdout == "1\n"


AFTER_A_QUEUED_FAILURE = """
import ascend_emulator, pytest, torch
x, pinned = torch.ones(2).npu(), torch.zeros(2).pin_memory()
event = torch.npu.Event()
event.record()
ascend_emulator.fail_next("aclnnMul")
with pytest.raises(RuntimeError, match="injected failure"):
    (x * x).cpu()

def wait_by(wait):
    pinned.copy_(x + x, non_blocking=True)
    event.record()
    wait()

for look in (
    lambda: (x + x).cpu(),
    lambda: (x + x).sum().item(),
    lambda: (x + x).to("npu:1").cpu(),
    lambda: wait_by(torch.npu.synchronize),
    lambda: wait_by(torch.npu.current_stream().synchronize),
):
    with pytest.raises(RuntimeError, match="(?s)aclnnMul.*injected failure"):
        look()
"""


@pytest.mark.slow
@pytest.mark.parametrize("queue", "12")
def test_no_result_is_shown_after_a_queued_call_has_failed(queue):
    emulate_python("-c", AFTER_A_QUEUED_FAILURE, TASK_QUEUE_ENABLE=queue)


def test_signals_are_as_without_the_emulator():
    masks = ["grep", "^Sig[BI]", "/proc/self/status"]

    assert emulate(*masks).stdout == subprocess.check_output(masks, text=True)
    assert emulate("sh", "-c", "yes | head -1").stderr == ""
    assert emulate("sh", "-c", "kill $$", check=False).returncode == -signal.SIGTERM


def test_the_race_in_the_docs_is_found_through_the_task_queue(tmp_path):
    (tmp_path / "race.py").write_text(blocks("python", "docs/races.md")[0])

    done = emulate("--races", sys.executable, "race.py", cwd=tmp_path, check=False)

    shown = blocks("text", "docs/races.md")[0]
    assert done.returncode == 1
    assert " ".join(shown.split()) in done.stderr.replace(f"{tmp_path}/", "")
