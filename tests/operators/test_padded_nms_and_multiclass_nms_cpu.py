"""More scores than the table has: several threads then scan them, in several rounds."""

import io

import pytest
import torch

import ascend_ops
from ascend_ops.testing import CPU_KERNELS, use_cpu_kernel, verify_outputs
from ascend_ops.testing.rows.multiclass_nms import MULTICLASS_NMS
from ascend_ops.testing.rows.nms import PADDED_NMS
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.table import Call, normal

LAYOUTS = {
    "dense": lambda scores: scores,
    "without the background": lambda scores: torch.cat([scores[..., :1], scores], 2)[..., 1:],
    "classes first": lambda scores: scores.mT.contiguous().mT,
    "every other": lambda scores: scores.repeat_interleave(2, 2)[..., ::2],
}


def check_everywhere(row, call, variants=()):
    results, before = [], torch.get_num_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            for kernel in CPU_KERNELS[1:]:
                with use_cpu_kernel(kernel):
                    results += map(row.run, (call, *variants))
    finally:
        torch.set_num_threads(before)
    verify_outputs(row, call, results[0])
    torch.testing.assert_close(results, results[:1] * len(results), rtol=0, atol=0, equal_nan=True)


def crowd(count, objects):
    """So few stay that the first candidates do not fill a result."""
    boxes = random_boxes(objects, 1, 300)[:, 1:][torch.arange(count) % objects]
    return boxes + normal(count, 4) / 4


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {"score_threshold": 4.0}),
        (torch.bfloat16, {"max_candidates": 2500}),  # which has many equal scores
        (torch.float16, {"score_threshold": 2.1, "max_class_candidates": 25}),
        (torch.float64, {"max_class_candidates": 60, "max_candidates": 1000}),
    ],
    ids=str,
)
def test_multiclass_nms_of_300_000_scores_in_any_layout(dtype, options):
    boxes, scores = crowd(4000, 4)[None], normal(1, 4000, 75) + normal(75, seed=1) / 2
    scores[0, ::501, ::13] = torch.nan
    calls = [
        Call("", boxes, lay(scores.to(dtype)), 0.5, 150, **options) for lay in LAYOUTS.values()
    ]

    check_everywhere(MULTICLASS_NMS, calls[0], calls[1:])


@pytest.mark.parametrize("slope", [0, 1, -1])
def test_multiclass_nms_of_equal_rising_or_falling_scores(slope):
    boxes, scores = crowd(500, 3)[None], slope * torch.arange(500.0 * 17).view(1, 500, 17)
    calls = [Call("", boxes, lay(scores), 0.5, 60) for lay in LAYOUTS.values()]

    check_everywhere(MULTICLASS_NMS, calls[0], calls[1:])


@pytest.mark.parametrize("limit", [100, 1100])
def test_padded_nms_of_images_that_keep_few_and_many(limit):
    """Past a few hundred boxes of a category, a tree takes over from the list."""
    corners = 400 * normal(1500, 2)
    boxes = torch.stack([crowd(1500, 9), torch.cat([corners, corners + 30], 1), crowd(1500, 400)])
    idxs = torch.arange(1500) % 7 // 6

    call = Call("", boxes, normal(3, 1500), 0.3, limit, idxs, score_threshold=-1.5)
    check_everywhere(PADDED_NMS, call)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_padded_nms_and_multiclass_nms_compare_with_the_threshold_as_torch_does(dtype):
    boxes = torch.zeros(1, 3, 4)
    for threshold in (0.05, 0.1, 0.3, 0.7):
        nearest = torch.tensor([threshold], dtype=dtype)
        scores = torch.cat([nearest.nextafter(nearest + step) for step in (-1, 0, 1)])[None]
        options = {"iou_threshold": 0.5, "max_output": 3, "score_threshold": threshold}

        _, count = ascend_ops.padded_nms(boxes, scores, **options)
        found = ascend_ops.multiclass_nms(boxes, scores[..., None], **options)

        assert count == found.count == (scores > threshold).sum()


def test_multiclass_nms_gives_large_integer_boxes_back_unrounded():
    boxes = torch.tensor([[[1, 3, 2**40 + 1, 2**24 + 1]]])

    assert ascend_ops.multiclass_nms(boxes, torch.ones(1, 1, 1), 0.5, 1).boxes.equal(boxes)


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_a_saved_program_that_returns_multiclass_nms_keeps_its_names():
    class Head(torch.nn.Module):
        def forward(self, boxes, scores):
            return ascend_ops.multiclass_nms(boxes, scores, 0.5, 2)

    inputs, file = (torch.ones(1, 1, 4), torch.tensor([[[1.0, 2, 0]]])), io.BytesIO()
    torch.export.save(torch.export.export(Head(), inputs), file)

    assert torch.export.load(file).module()(*inputs).labels.tolist() == [[1, 0]]
