"""Races between streams: each kind is planted, and then cured in each way that a card allows."""

import contextlib
import re
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

sound = pytest.mark.machines("a2-races-queue0", slow=["a2-races"])


def planted(test):
    """After a failure, torch_npu leaks the call's handles, and its task queue cannot go on."""
    return pytest.mark.leaks(pytest.mark.machines("a2-races-queue0")(test))


@pytest.fixture
def side():
    torch.npu.synchronize()
    yield torch.npu.Stream()
    torch.npu.synchronize()


@contextlib.contextmanager
def races(later, earlier):
    pattern = f"race between streams.*: {later}.*earlier work: {earlier}"
    with pytest.raises(RuntimeError, match=pattern) as caught:
        yield caught


def ready(*shape):
    """Ones that any stream may use at once."""
    x = torch.ones(shape).npu()
    torch.npu.synchronize()
    return x


@triton.jit
def add_one(source, target, STEP: tl.constexpr, ATOMIC: tl.constexpr):
    places = STEP + tl.arange(0, 32)
    if ATOMIC:
        tl.atomic_add(target + places, tl.load(source + places))
    else:
        tl.store(target + places, tl.load(source + places) + 1)


WRITES = {
    "aclnnInplaceMuls writes": lambda x: x.mul_(2),
    "aclrtMemcpyAsync writes": lambda x: x.copy_(torch.ones(64).pin_memory(), non_blocking=True),
    "kernel add_one writes the storage of target": (
        lambda x: add_one[(1,)](torch.empty_like(x), x, 0, False)
    ),
}
READS = {
    "aclnnNeg reads self": torch.neg,
    "aclrtMemcpyAsync reads": lambda x: x.to("cpu", non_blocking=True),
    "kernel add_one reads the storage of source": (
        lambda x: add_one[(1,)](x, torch.empty_like(x), 0, False)
    ),
}
USES = WRITES | READS


@planted
@pytest.mark.parametrize("later", USES)
@pytest.mark.parametrize("earlier", USES)
def test_a_missing_wait_is_a_race_unless_both_only_read(side, earlier, later):
    x = ready(64)
    USES[earlier](x)

    both_read = earlier in READS and later in READS
    with contextlib.nullcontext() if both_read else races(later, earlier), torch.npu.stream(side):
        USES[later](x)


@planted
def test_the_message_has_both_streams_and_both_lines(side):
    x = ready(64)
    x.mul_(2)
    with races("aclnnNeg", "aclnnInplaceMuls") as caught, torch.npu.stream(side):
        x[:8].neg()

    message = str(caught.value)
    later, earlier = map(int, re.findall(r"test_stream_races\.py:(\d+)\)", message))
    lines = Path(__file__).read_text().splitlines()
    assert [lines[later - 1].strip(), lines[earlier - 1].strip()] == ["x[:8].neg()", "x.mul_(2)"]
    assert len(set(re.findall(r"on stream (\d+)", message))) == 2 and "on 32 bytes" in message


@planted
@pytest.mark.parametrize("look", [torch.Tensor.cpu, lambda x: x[0].item()])
def test_the_host_reads_a_result_without_waiting_for_its_stream(side, look):
    x = ready(64)
    with torch.npu.stream(side):
        x.mul_(2)

    with races("aclrtMemcpy reads the source", "aclnnInplaceMuls writes"):
        look(x)


@planted
def test_an_event_orders_only_the_work_before_its_record(side):
    x, event = ready(64), torch.npu.Event()
    event.record()
    x.mul_(2)
    side.wait_event(event)

    with races("aclnnNeg", "aclnnInplaceMuls"), torch.npu.stream(side):
        x.neg()


@planted
def test_the_allocators_polling_hides_no_race(side):
    x = ready(64)
    with torch.npu.stream(side):
        x.copy_(torch.ones(64).pin_memory(), non_blocking=True)
    torch.ones(64).pin_memory()  # asks whether the first pinned block is free again

    with races("aclnnNeg", "aclrtMemcpyAsync"):
        x.neg()


def reuse_after_a_side_stream_has_read(side, record):
    x = torch.full((12345,), 3.0, device="npu")
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        negated = x.neg()
    if record:
        x.record_stream(side)
    del x
    torch.full((12345,), 5.0, device="npu")
    return negated


@planted
def test_memory_is_reused_without_record_stream(side):
    with races("aclnnInplaceFillScalar writes", "aclnnNeg reads.*record_stream"):
        reuse_after_a_side_stream_has_read(side, record=False)


@sound
def test_memory_is_reused_after_record_stream(side):
    before = torch.npu.memory_reserved()
    for _ in range(300):
        negated = reuse_after_a_side_stream_has_read(side, record=True)

    side.synchronize()
    assert negated.sum().item() == -3 * 12345
    assert torch.npu.memory_reserved() - before < 300 * 4 * 12345 / 2


def poll(waitable):
    while not waitable.query():
        pass


def through_a_third_stream(main, side):
    third = torch.npu.Stream()
    third.wait_stream(main)
    side.wait_stream(third)


@sound
@pytest.mark.parametrize(
    "order",
    [
        lambda main, side: side.wait_stream(main),
        lambda main, side: side.wait_event(main.record_event()),
        lambda main, side: main.synchronize(),
        lambda main, side: main.record_event().synchronize(),
        lambda main, side: torch.npu.synchronize(),
        lambda main, side: poll(main),
        lambda main, side: poll(main.record_event()),
        lambda main, side: torch.ones(1, device="npu").item(),
        through_a_third_stream,
    ],
)
def test_each_way_to_order_two_streams(side, order):
    x = ready(64)
    x.mul_(2)
    order(torch.npu.current_stream(), side)

    with torch.npu.stream(side):
        assert x.add_(1).tolist() == [3] * 64


VIEWS = [
    (lambda x: x[:4], lambda x: x[4:], lambda x: x[3:]),
    (lambda x: x[:, :4], lambda x: x[:, 4:], lambda x: x[7:, 3:]),
    (lambda x: x[:, ::2], lambda x: x.t()[1::2], lambda x: x.t()[1::3]),
    (lambda x: x.diagonal(), lambda x: x.diagonal(1), lambda x: x[5]),
]


@planted
@pytest.mark.parametrize(("first", "disjoint", "overlapping"), VIEWS)
def test_views_race_only_if_they_share_an_element(side, first, disjoint, overlapping):
    x = ready(8, 8)
    first(x).mul_(2)

    with torch.npu.stream(side):
        disjoint(x).mul_(3)
        with races("aclnnNeg", "aclnnInplaceMuls"):
            overlapping(x).neg()


@planted
def test_kernels_may_share_a_tensor_by_halves_or_by_atomics(side):
    source, halves, total = ready(64), ready(64), ready(64)
    add_one[(1,)](source, halves, 0, False)
    add_one[(1,)](source, total, 0, True)

    with torch.npu.stream(side):
        add_one[(1,)](source, halves, 32, False)
        add_one[(1,)](source, total, 0, True)
        with races("aclnnNeg", "kernel add_one atomically updates"):
            total.neg()


def graph_with_a_branch(x, side, fork_first):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        main = torch.npu.current_stream()
        if fork_first:
            side.wait_stream(main)
        x.mul_(2)
        if not fork_first:
            side.wait_stream(main)
        with torch.npu.stream(side):
            x.add_(1)
        main.wait_stream(side)
    return graph


@planted
def test_the_branches_of_a_graph_race(side):
    graph = graph_with_a_branch(ready(4), side, fork_first=True)

    with races("aclnnInplaceAdds.*branch 1", "aclnnInplaceMuls.*branch 0"):
        graph.replay()


@planted
def test_a_replay_races_with_another_stream(side):
    x = ready(4)
    graph_with_a_branch(x, side, fork_first=False).replay()

    with races("aclnnNeg", "aclnnInplace"), torch.npu.stream(side):
        x.neg()


@sound
def test_a_replay_is_work_of_the_stream_that_replays_it(side):
    x = ready(4)
    graph = graph_with_a_branch(x, side, fork_first=False)
    for _ in range(2):
        x.sub_(1)
        graph.replay()
    side.wait_stream(torch.npu.current_stream())

    with torch.npu.stream(side):
        graph.replay()
        assert x.tolist() == [3] * 4


@sound
def test_training_with_a_prefetching_stream_and_dropout(side):
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 1)
    model = torch.nn.Sequential(*layers).npu()
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05), []
    for _ in range(40):
        with torch.npu.stream(side):
            x = torch.randn(32, 8).pin_memory().to("npu", non_blocking=True)
        torch.npu.current_stream().wait_stream(side)
        x.record_stream(torch.npu.current_stream())
        optimizer.zero_grad()
        loss = (model(x) - x[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())

    assert losses[-1].item() < losses[0].item() / 3


@sound
def test_copies_between_devices(side):
    x = ready(64).mul_(2)

    assert x.to("npu:1").add_(1).to("npu:0").neg().tolist() == [-3] * 64
