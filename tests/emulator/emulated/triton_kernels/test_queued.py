"""Triton launches beside torch's own, through the task queue and in graphs."""

import pytest
import torch
import triton
import triton.language as tl

import ascend_emulator

pytestmark = pytest.mark.machines(slow=["a3"])


@triton.jit
def scale(x, out, count, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, factor * tl.load(x + i, i < count), i < count)


def scaled(x, factor):
    out = torch.empty_like(x)
    scale[(triton.cdiv(len(x), 64),)](x, out, len(x), factor, 64)
    return out


def test_launches_keep_their_order_though_their_tensors_are_freed():
    x = torch.ones(100).npu()
    for _ in range(20):
        x = scaled(x + 1, 0.5)[:-1].clone()

    assert x.tolist() == [1] * 80


def test_a_graph_replays_a_launch_on_new_values():
    x, graph = torch.ones(100).npu(), torch.npu.NPUGraph()
    scaled(x, 1.0)
    with torch.npu.graph(graph):
        result = scaled(x + x, 3.0)

    x.copy_(torch.arange(100))
    with ascend_emulator.record() as calls:
        graph.replay()

    assert result.tolist() == list(range(0, 600, 6))
    assert (calls[-1]["kernel"], calls[-1]["written"], calls[-1]["replayed"]) == (
        "scale",
        400,
        True,
    )


def test_the_autotuner_chooses_among_configurations():
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], ["count"])(
        scale
    )
    x, out = torch.arange(100.0).npu(), torch.empty(100).npu()

    tuned[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x, out, 100, 2.0)

    assert out.tolist() == list(range(0, 200, 2))
