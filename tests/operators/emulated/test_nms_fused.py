"""The fused NMS: its costs, and the sizes and close calls that the table is too small for.

The expected indices are those of the CPU kernel, which shares no code with it.
"""

from math import inf, nan

import pytest
import torch
from support.fused_kernels import assert_lean

import ascend_emulator
import ascend_ops
from ascend_ops.meta.checks import INTEGERS
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import normal

MIB = 2**20
EXACT = {"rtol": 0, "atol": 0, "check_device": False}


@pytest.fixture(autouse=True)
def fused():
    with ascend_ops.npu.use_route("fused"):
        yield


def detections(count, seed=0):
    return random_boxes(count, 1, 800, seed)[:, 1:].contiguous(), normal(count, seed=seed)


def costs_of_the_cpus_answer(function, *arguments, **options):
    on_npu = [x.npu() if torch.is_tensor(x) else x for x in arguments]

    with ascend_emulator.costs() as costs:
        result = function(*on_npu, **options)

    torch.testing.assert_close(result, function(*arguments, **options), **EXACT)
    assert costs.to_host <= 8 and costs.to_device == 0  # so no other route served
    return costs


def test_6000_boxes_and_how_a_limit_cuts_their_work():
    boxes, scores = detections(6000)

    whole = costs_of_the_cpus_answer(ascend_ops.nms, boxes, scores, 0.7)
    cut = costs_of_the_cpus_answer(ascend_ops.nms, boxes, scores, 0.7, max_output=100)

    assert max(whole.launches, cut.launches) <= 8
    work = [sum(call.get("vector_elements", 0) for call in each.trace) for each in (whole, cut)]
    assert whole.traffic <= 40 * MIB and work[1] <= work[0] / 8


def test_padded_nms_sends_nothing_to_the_host_even_with_the_most_work():
    boxes, scores = detections(6000)
    arguments = boxes.int(), scores, 0.05, 1100, torch.arange(6000) % 3

    costs = costs_of_the_cpus_answer(ascend_ops.padded_nms, *arguments)

    assert costs.launches <= 13 and costs.traffic <= 40 * MIB and costs.to_host == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_columns_cut_from_one_table_stay_on_the_vector_unit(dtype):
    table = torch.column_stack([*detections(1000), torch.arange(1000) % 3]).to(dtype)
    on_npu = table.npu()

    with ascend_emulator.record() as calls:
        kept = ascend_ops.batched_nms(on_npu[:, :4], on_npu[:, 4], on_npu[:, 5], 0.5)

    assert kept.cpu().equal(ascend_ops.batched_nms(table[:, :4], table[:, 4], table[:, 5], 0.5))
    assert_lean(calls)


def test_scratch_is_far_from_a_bit_for_each_pair():
    costs = costs_of_the_cpus_answer(ascend_ops.nms, *detections(100_000), 0.5, max_output=50)

    assert costs.scratch <= 20 * MIB


def test_boxes_kept_in_any_earlier_block_suppress(monkeypatch):
    monkeypatch.setattr(
        "ascend_ops.npu.fused.sweep._blocks", lambda *_: [(0, 37), (37, 1100), (1137, 163)]
    )

    costs_of_the_cpus_answer(ascend_ops.nms, *detections(1300), 0.6)


def test_a_chain_in_which_each_box_decides_the_next():
    left = torch.arange(300.0)[:, None]
    boxes = torch.tensor([0, 0, 2, 1]) + left * torch.tensor([1, 0, 1, 0])

    assert ascend_ops.nms(boxes.npu(), torch.ones(300).npu(), 0.3).tolist() == [*range(0, 300, 2)]


@pytest.mark.parametrize("threshold", [0, 1e-42, 1e-20, 0.1, 1 / 3, 0.5, 0.7, 1 - 1e-7, 1, inf])
def test_quotients_within_a_few_places_of_the_threshold(threshold):
    """Each category is a box and a part of it, with areas from subnormal to nearly infinite."""
    pairs = 160
    powers = torch.tensor([-140, -120, -60, 0, 0, 0, 60, 125]).repeat(pairs // 8)
    whole = ((1 + normal(pairs).double().frac().abs()) * 2.0 ** powers.double()).float()
    part = (whole.double() * min(max(threshold, 2.0**-150), 1)).float()
    part = (part.view(torch.int32) + torch.arange(pairs, dtype=torch.int32) % 5 - 2).clamp(min=0)
    boxes = torch.zeros(2 * pairs, 4)
    boxes[:, 2], boxes[:, 3] = torch.cat([whole, part.view(torch.float32)]), 1
    arguments = boxes, torch.ones(2 * pairs), torch.arange(pairs).repeat(2), threshold

    costs_of_the_cpus_answer(ascend_ops.batched_nms, *arguments)


@pytest.mark.parametrize("threshold", [0.1, 1 / 3, 0.5, 0.7])
@pytest.mark.parametrize("nudge", [-3, -1, 0, 1, 3])
def test_one_close_call_among_plain_boxes(threshold, nudge):
    """Nothing else here makes the quick test hand the tile over to the exact one."""
    width = torch.tensor(123.4 * threshold).view(torch.int32).add(nudge).view(torch.float32)
    boxes = torch.tensor([[0, 0, 123.4, 7.7], [0, 0, width, 7.7], [200, 0, 210, 5]])

    costs_of_the_cpus_answer(ascend_ops.nms, boxes, torch.ones(3), threshold)


def test_nan_outranks_infinity_and_the_floats_just_below_it_keep_their_order():
    top = (0x7F800000 - torch.tensor([2, 0, 5, 1, 4, 0, 2], dtype=torch.int32)).view(torch.float32)
    special = torch.cat([top, torch.tensor([nan, -0.0, 1e-45, 0, -inf, -nan, -1e-45])])
    scores = normal(280)
    scores[::20] = special

    costs_of_the_cpus_answer(ascend_ops.nms, detections(280)[0], scores, 1.0)


@pytest.mark.parametrize(
    "categories",
    [
        torch.tensor([0, -(2**63), 2**32, 1, 2**31, -1, 2**32 + 1, 2**32]),
        torch.tensor([0, -(2**31), 2**24, 2**24 + 1, -1, 0x7F800001, 0x7FC00001, -1]).int(),
        torch.tensor([0, -0.0, 1, 1 + 2**-52, 5e-324, -5e-324, inf, 1], dtype=torch.float64),
        torch.tensor([0, -0.0, 1, 1.5, -1, inf, 6e-8, 1], dtype=torch.float16),
        torch.tensor([0, 128, 255, 127, 1, 2, 255, 0], dtype=torch.uint8),
    ],
    ids=lambda categories: str(categories.dtype),
)
def test_categories_are_equal_only_if_their_values_are(categories):
    boxes = torch.tensor([[0, 0, 1, 1.0]]).repeat(8, 1)
    values = categories.tolist()
    column = categories.repeat_interleave(3).npu()[1::3]

    kept = ascend_ops.batched_nms(boxes.npu(), torch.ones(8).npu(), column, 0.5)

    assert kept.tolist() == [i for i, value in enumerate(values) if values.index(value) == i]


@pytest.mark.parametrize("dtype", [dtype for dtype in INTEGERS if dtype.itemsize > 2], ids=str)
def test_wide_integers_as_boxes_and_categories(dtype):
    boxes, scores = detections(40)
    boxes, idxs = (boxes.abs() * 2**20).long().to(dtype), (torch.arange(40) % 2).to(dtype)

    costs_of_the_cpus_answer(ascend_ops.batched_nms, boxes, scores, idxs, 0.2)


def test_a_graph_of_padded_nms_and_multiclass_nms_replays_on_new_boxes():
    def run(boxes, scores):
        cuts = {"score_threshold": 0, "max_class_candidates": 200}
        return (
            ascend_ops.padded_nms(boxes, scores[..., 0], 0.3, 100),
            ascend_ops.multiclass_nms(boxes, scores, 0.3, 100, **cuts),
        )

    def batch(seed):
        return detections(600, seed)[0].view(2, 300, 4), normal(2, 300, 3, seed=seed)

    boxes, scores = (tensor.npu() for tensor in batch(0))
    run(boxes[:1, :3], scores[:1, :3])  # compiles for every size and threshold
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        result = run(boxes, scores)

    crowded = torch.tensor([0, 0, 900, 900])  # leaves fewer than the limit
    for seed, growth in (1, 0), (2, crowded), (3, 0):
        new_boxes, new_scores = batch(seed)
        boxes.copy_(new_boxes + growth)
        scores.copy_(new_scores)
        graph.replay()

        torch.testing.assert_close(result, run(new_boxes + growth, new_scores), **EXACT)


def test_launches_of_padded_nms_and_multiclass_nms_grow_with_no_size():
    launches = set()
    for images, count, classes in (1, 5, 2), (50, 6, 3), (1, 8400, 80), (2, 1000, 91):
        boxes = detections(images * count)[0].view(images, count, 4)
        scores = normal(images, count, classes)
        both = (
            costs_of_the_cpus_answer(ascend_ops.multiclass_nms, boxes, scores, 0.7, 300),
            costs_of_the_cpus_answer(ascend_ops.padded_nms, boxes, scores.sum(2), 0.7, 300),
        )
        assert all(costs.to_host == 0 and costs.scratch <= 20 * MIB for costs in both)
        launches.add(tuple(costs.launches for costs in both))

    assert launches == {(13, 12)}


def crowds(images, count, objects):
    """Few boxes stay, and the last objects have only low scores."""
    which = torch.arange(count) * objects // count
    boxes = detections(objects)[0][which] + normal(images, count, 4) / 4
    return boxes, normal(images, count, seed=1) / 4 - which / 10


@pytest.mark.parametrize("limit", [70, 500])
@pytest.mark.parametrize("blocks", [[1024, 1024], [1024]], ids=str)
def test_padded_nms_of_candidates_past_the_first_block(monkeypatch, blocks, limit):
    monkeypatch.setattr("ascend_ops.npu.fused.padded_nms._blocks", lambda *_: blocks)
    monkeypatch.setattr("ascend_ops.npu.fused.padded_nms._FEWEST_TILES", 1)
    monkeypatch.setattr("ascend_ops.npu.fused.padded_nms.core_count", lambda _: 2)
    boxes, scores = crowds(2, 4500, 40)
    scores[1] -= 1.5  # so that the threshold ends this image's candidates early
    boxes[:, -500, 0], idxs = nan, torch.tensor([0.0, -0.0, 1.5]).repeat(1500)

    costs_of_the_cpus_answer(
        ascend_ops.padded_nms, boxes, scores, 0.5, limit, idxs, score_threshold=-4.2
    )


def test_multiclass_nms_of_candidates_past_the_blocks_and_of_images_in_sets(monkeypatch):
    monkeypatch.setattr("ascend_ops.npu.fused.padded_nms._blocks", lambda *_: [1024])
    monkeypatch.setattr("ascend_ops.npu.fused.padded_nms.SCRATCH_BYTES", 800_000)
    boxes, scores = crowds(3, 800, 20)
    scores = scores[..., None] + normal(3, 800, 3) / 8

    costs = costs_of_the_cpus_answer(
        ascend_ops.multiclass_nms, boxes, scores, 0.5, 70, max_candidates=2300
    )

    assert costs.launches == 1 + 2 * 10
