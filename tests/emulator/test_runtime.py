"""Graphs, events, HCCL and failures, under the real torch_npu."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from emulation import emulate, emulate_pytest, emulate_python

EMULATED = Path(__file__).parent / "emulated"


def test_graphs_events_and_the_legacy_route_on_the_a2():
    emulate_pytest(EMULATED / "graphs.py", EMULATED / "private_copies.py", chip="a2")


def test_graphs_and_events_on_the_950_without_the_queue():
    emulate_pytest(EMULATED / "graphs.py", chip="950", TASK_QUEUE_ENABLE="0")


def test_collectives(tmp_path):
    def run(rank):
        file, store = EMULATED / "collectives.py", str(tmp_path / "store")
        emulate_pytest(file, chip="a2", RANK=rank, STORE=store, HCCL_EXEC_TIMEOUT="120")

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, "01"))


def test_what_goes_wrong_between_ranks():
    emulate_pytest(EMULATED / "bad_peers.py", chip="950")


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


@pytest.mark.parametrize("queue", "12")
def test_no_result_is_shown_after_a_queued_call_has_failed(queue):
    emulate_python("-c", AFTER_A_QUEUED_FAILURE, TASK_QUEUE_ENABLE=queue)


def test_signals_are_as_without_the_emulator():
    masks = ["grep", "^Sig[BI]", "/proc/self/status"]

    assert emulate(*masks).stdout == subprocess.check_output(masks, text=True)
    assert emulate("sh", "-c", "yes | head -1").stderr == ""
    assert emulate("sh", "-c", "kill $$", check=False).returncode == -signal.SIGTERM
