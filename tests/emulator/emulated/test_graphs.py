"""Graph capture and replay, and events."""

import contextlib
import ctypes
import re
import threading
import time

import pytest
import torch
import torch_npu

import ascend_emulator

runtime = ctypes.CDLL("libascendcl.so")
runtime.aclGetRecentErrMsg.restype = ctypes.c_char_p


def captured(function, **options):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph, **options):
        result = function()
    return graph, result


@contextlib.contextmanager
def capturing(**options):
    with torch.npu.graph(torch.npu.NPUGraph(), **options):
        yield


def raw_stream():
    return ctypes.c_void_p(torch.npu.current_stream().npu_stream)


def test_nothing_runs_until_the_replay_and_then_on_the_new_input():
    x, total = torch.ones(3).npu(), torch.zeros(3).npu()
    with ascend_emulator.record() as calls:
        graph, _ = captured(lambda: total.add_(x * x))
    assert total.tolist() == [0, 0, 0] and not any("read" in call for call in calls)

    graph.replay()
    x.copy_(torch.tensor([1.0, 2.0, 3.0]))
    with ascend_emulator.record() as calls:
        graph.replay()

    assert total.tolist() == [2, 5, 10]
    launches = [(call["call"], call["replayed"], call["written"]) for call in calls[1:]]
    assert launches == [("aclnnMul", True, 12), ("aclnnInplaceAdd", True, 12)]


def test_a_training_step():
    def step(model, x):
        model(x).relu().sum().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(parameter.grad, alpha=0.1)

    torch.manual_seed(0)
    expected, model = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3).npu()
    model.load_state_dict(expected.state_dict())
    x = torch.empty(5, 4).npu()
    graph, _ = captured(lambda: step(model, x))

    for batch in torch.randn(3, 5, 4):
        expected.zero_grad()
        step(expected, batch)
        x.copy_(batch)
        graph.replay()

    torch.testing.assert_close(model.weight.cpu(), expected.weight)


def test_copies_and_fills():
    source, target = torch.zeros(4).pin_memory(), torch.zeros(4).pin_memory()
    x = torch.empty(4).npu()

    def work():
        x.copy_(source, non_blocking=True)
        size = ctypes.c_size_t(4)
        assert not runtime.aclrtMemsetAsync(
            ctypes.c_void_p(x.data_ptr()), size, 0, size, raw_stream()
        )
        target.copy_(x.clone(), non_blocking=True)

    graph, _ = captured(work)
    source.fill_(7)
    graph.replay()
    torch.npu.synchronize()

    assert target.tolist() == [0, 7, 7, 7]


@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
def test_each_replay_draws_the_next_random_numbers(draw):
    graph, numbers = captured(lambda: draw(64, device="npu"))
    torch.manual_seed(3)
    expected = [draw(64, device="npu").tolist() for _ in range(2)]

    torch.manual_seed(3)
    for wanted in expected:
        graph.replay()
        assert numbers.tolist() == wanted
    assert expected[0] != expected[1]


def on_a_side_stream(x, join):
    side = torch.npu.Stream()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        doubled = x + x
    if join:
        torch.npu.current_stream().wait_stream(side)
    return doubled * x


def test_a_side_stream_enters_the_graph_by_an_event():
    x = torch.ones(2).npu()
    graph, result = captured(lambda: on_a_side_stream(x, join=True))

    x.fill_(3)
    graph.replay()

    assert result.tolist() == [18, 18]


def test_a_side_stream_must_be_joined():
    stream, side, event = torch.npu.Stream(), torch.npu.Stream(), torch.npu.Event()
    with torch.npu.stream(stream):
        assert runtime.aclmdlRICaptureBegin(raw_stream(), 0) == 0
        event.record()
        side.wait_event(event)
        assert runtime.aclmdlRICaptureEnd(raw_stream(), ctypes.byref(ctypes.c_void_p())) == 107025

    assert b"has not waited" in runtime.aclGetRecentErrMsg()
    side.synchronize()


def recorded_event():
    event = torch.npu.Event()
    event.record()
    return event


@pytest.mark.parametrize(
    ("wait", "status"),
    [
        (lambda x: x.sum().item(), 107027),
        (lambda x: x.cpu(), 107030),
        (lambda x: x.copy_(torch.ones(2)), 107030),
        (lambda x: torch.npu.synchronize(), 107027),
        (lambda x: recorded_event().synchronize(), 107028),
    ],
)
def test_the_host_cannot_wait_during_capture(wait, status):
    x = torch.ones(2).npu()
    with capturing(), pytest.raises(RuntimeError, match=str(status)):
        wait(x)

    assert (x + x).tolist() == [2, 2]


# These call the runtime directly, because a refusal in torch_npu's queue would end all its work.


def test_a_graph_copies_no_pageable_memory_and_waits_for_no_outside_event():
    x, host, size = torch.ones(1).npu(), ctypes.c_float(), ctypes.c_size_t(4)
    outside = recorded_event()
    with capturing():
        address = ctypes.c_void_p(x.data_ptr())
        copy = runtime.aclrtMemcpyAsync(address, size, ctypes.byref(host), size, 1, raw_stream())
        wait = runtime.aclrtStreamWaitEvent(raw_stream(), ctypes.c_void_p(outside.npu_event))

    assert (copy, wait) == (107000, 107024)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("global", [107030, 107030]), ("thread_local", [107030, 0]), ("relaxed", [0, 0])],
)
def test_the_mode_says_which_threads_may_fill_synchronously(mode, expected):
    x, size, statuses = torch.ones(1).npu(), ctypes.c_size_t(4), []

    def fill():
        statuses.append(runtime.aclrtMemset(ctypes.c_void_p(x.data_ptr()), size, 0, size))

    with capturing(capture_error_mode=mode):
        fill()
        other = threading.Thread(target=fill)
        other.start()
        other.join()

    assert statuses == expected


def test_replaying_on_freed_memory_is_an_error():
    x = torch.ones(2**23).npu()
    graph, _ = captured(x.sum)
    del x
    torch.npu.empty_cache()

    with pytest.raises(RuntimeError, match=r"graph's aclnnReduceSum: self .* not in device memory"):
        graph.replay()


def test_events_measure_the_hosts_time():
    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    before = time.monotonic()
    start.record()
    start.synchronize()
    time.sleep(0.05)
    end.record()
    end.synchronize()

    assert 50 <= start.elapsed_time(end) <= 1000 * (time.monotonic() - before)


# With its task queue, torch_npu may free the pinned copy so that it records an event on the side
# stream after that has joined. The capture then fails, depending on the threads' timing.
@pytest.mark.machines("a2-queue0", slow=["950"])
def test_a_tensor_is_printed_at_each_replay(capfd):
    x = torch.zeros(2).npu()
    graph, _ = captured(lambda: torch.ops.npu.print_npugraph_tensor(x.add_(1), tensor_name="count"))
    assert "count" not in capfd.readouterr().out

    for expected in "[1., 1.]", "[2., 2.]":
        graph.replay()
        torch.npu.synchronize()
        time.sleep(0.01)  # torch_npu prints when Python next looks for pending calls.
        assert f"count=tensor({expected})" in capfd.readouterr().out


def test_a_host_function_runs_between_the_work_around_it():
    x, pinned, seen = torch.zeros(1).npu(), torch.zeros(1).pin_memory(), []
    stream = torch.npu.Stream()

    def work():
        pinned.copy_(x.add_(1), non_blocking=True)
        torch.npu._launch_host_func(stream, lambda host: seen.append(host.item()), pinned)
        pinned.copy_(x * 10, non_blocking=True)

    with pytest.raises(RuntimeError, match="107015"):
        torch.npu._launch_host_func(stream, print, None)
    torch.npu._subscribe_report(stream)
    graph, _ = captured(work, stream=stream)
    graph.replay()
    graph.replay()
    torch.npu.synchronize()
    torch.npu._unsubscribe_report(stream)

    assert seen == [1, 2] and pinned.item() == 20


@pytest.mark.leaks
@pytest.mark.machines("a2-queue0")
def test_an_unmodelled_call_is_named_although_it_leaves_a_stream_unjoined():
    x, side = torch.ones(2, 8).npu(), torch.npu.Stream()
    with torch.npu.stream(torch.npu.Stream()):
        assert runtime.aclmdlRICaptureBegin(raw_stream(), 0) == 0
        side.wait_stream(torch.npu.current_stream())
        with pytest.raises(RuntimeError, match="aclnnGemmaRmsNorm"):
            torch_npu.npu_gemma_rms_norm(x, x[0])
        assert runtime.aclmdlRICaptureEnd(raw_stream(), ctypes.byref(ctypes.c_void_p())) == 107025

    assert re.search(b"aclnnGemmaRmsNorm.*Adding a call", runtime.aclGetRecentErrMsg())
