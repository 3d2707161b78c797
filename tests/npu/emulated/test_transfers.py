"""Copies between the host and the device: how often they wait, and what a graph replays."""

import pytest
import torch

import ascend_ops
from ascend_emulator import record
from ascend_ops.library.chips import chip_named
from ascend_ops.npu import transfers
from ascend_ops.testing import normal
from ascend_ops.testing.rows.ms_deform_attn import attention_call

BOXES = torch.tensor([[0, 0, 4, 4, 30], [0, 1, 4, 4, 30], [9, 9, 12, 12, 0.0]])
SCORES = torch.tensor([0.5, 0.9, 0.1])
SUPPRESSIONS = {
    "nms": lambda boxes, scores: [ascend_ops.nms(boxes[:, :4], scores, 0.5)],
    "batched_nms": lambda boxes, scores: [
        ascend_ops.batched_nms(boxes[:, :4], scores, scores.long(), 0.5)
    ],
    "padded_nms": lambda boxes, scores: ascend_ops.padded_nms(boxes[:, :4], scores, 0.5, 2),
    "nms_rotated": lambda boxes, scores: [ascend_ops.nms_rotated(boxes, scores, 0.5)],
    "soft_nms": lambda boxes, scores: ascend_ops.soft_nms(boxes[:, :4], scores + 1, min_score=1)[
        :1
    ],
}


@pytest.mark.parametrize("joins_tensors", [True, False])
@pytest.mark.parametrize("name", SUPPRESSIONS)
def test_nms_waits_once(name, joins_tensors, monkeypatch):
    if not joins_tensors:
        monkeypatch.setattr(transfers, "current_chip", lambda: chip_named("Ascend310B1"))
    arguments = BOXES.npu(), SCORES.npu()

    with record() as calls:
        kept, *count = SUPPRESSIONS[name](*arguments)

    assert sum("Synchronize" in call["call"] for call in calls) == 1
    assert not any(c["call"] == "aclrtMemcpy" and c["kind"] == "h2d" for c in calls)
    assert kept.tolist() == [1, 2] and [each.item() for each in count] in ([], [2])


def replayed_after_other_uploads(run):
    """Other tensors take every pinned block that the capture has let go of."""
    run()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        out = run()
    torch.npu.synchronize()
    others = [torch.ones(2**n, dtype=torch.int32).pin_memory() for n in range(9) for _ in range(8)]
    graph.replay()
    result = out.cpu()
    del others
    return result


def test_a_captured_ms_deform_attn_keeps_its_levels():
    call = attention_call("", queries=32)
    on_npu = call.to("npu")
    result = replayed_after_other_uploads(lambda: ascend_ops.ms_deform_attn(*on_npu.args))
    torch.testing.assert_close(result, ascend_ops.ms_deform_attn(*call.args))


@pytest.mark.parametrize("as_before_2_11", [False, True])
def test_a_captured_upload_keeps_its_values(as_before_2_11, monkeypatch):
    monkeypatch.setattr(transfers, "_pinned_for_graphs", kept := {})
    if as_before_2_11:
        monkeypatch.setattr(transfers, "_GRAPHS_KEEP_PINNED_MEMORY", False)
    boxes, like = normal(7, 5), torch.empty(1, device="npu")

    for _ in range(2):
        assert replayed_after_other_uploads(lambda: transfers.upload(boxes, like)).equal(boxes)
    transfers.upload(boxes + 1, like)

    assert len(kept) == (not transfers._GRAPHS_KEEP_PINNED_MEMORY)
