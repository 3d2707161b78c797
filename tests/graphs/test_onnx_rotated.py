"""Rotated IoU and NMS give our results in ONNX Runtime, and again when they are loaded back."""

import math
import sys
from functools import partial

import pytest
import torch
from graphs.helpers import check_both_ways, export
from support.rotated_boxes import HARD_BOXES

import ascend_ops
from ascend_ops.testing.rows.box_iou_rotated import WITHOUT_AREA, rotated_boxes

EXACT = {"rtol": 0, "atol": 0}


def test_ious_of_hard_boxes():
    huge = torch.tensor([[3e38, -3e38, 1e18, 1e18, 3e38], [5, 5, 1e19, 1e19, 0]])
    lists = [*(make() for make in HARD_BOXES.values()), torch.cat([WITHOUT_AREA, huge])]
    samples = [(boxes, boxes[1:]) for boxes in lists] + [(huge[:0], huge)]
    model = export(ascend_ops.box_iou_rotated, *samples[0])
    check_both_ways(ascend_ops.box_iou_rotated, model, samples, rtol=0, atol=1e-7)


def candidates(count, seed):
    """With tied and NaN scores, equal boxes, boxes without area and categories far apart."""
    torch.manual_seed(seed)
    boxes = torch.cat([WITHOUT_AREA, WITHOUT_AREA[:1], rotated_boxes(count, 150, seed=seed)])
    scores = torch.randint(-9, 9, (count,)) / 4
    scores[3::19], scores[2::17] = math.nan, math.inf
    categories = torch.tensor([-5, 2**60, 2**60 + 1])[torch.randint(3, (count,))]
    return boxes[:count][torch.randperm(count)], scores, categories


def suppress(boxes, scores, categories, threshold=0.1, **options):
    return ascend_ops.nms_rotated(boxes, scores, threshold, categories, **options)


def test_nms_of_a_fixed_number_of_boxes_needs_no_limit(monkeypatch):
    ascend_ops.onnx.translations()
    monkeypatch.setattr(sys.modules["ascend_ops.onnx.export.nms_rotated"], "_PAIRS_AT_ONCE", 2000)
    samples = [candidates(50, seed) for seed in range(4)]
    boxes, scores, _ = samples[0]
    samples.append((boxes, scores, torch.arange(50)))  # all stay
    samples.append((WITHOUT_AREA[:1].repeat(50, 1), scores, torch.zeros(50).long()))  # one does
    check_both_ways(suppress, export(suppress, *samples[0], dynamic=False), samples, **EXACT)


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [-1, 0, 1 / 3])
def test_nms_of_any_number_of_boxes_with_a_limit(threshold):
    def function(boxes, scores):
        return suppress(boxes, scores, None, threshold, max_output=6)

    samples = [candidates(count, count)[:2] for count in (90, 13, 1, 0)]
    # Their IoU is a third, which float32 rounds up.
    samples.append((torch.tensor([[5, 5, 4, 2, 0], [5, 5, 4, 2, 90.0]]), torch.ones(2)))
    check_both_ways(function, export(function, *samples[0]), samples, **EXACT)


@pytest.mark.parametrize(("count", "limit", "dynamic"), [(20, None, True), (4097, 301, False)])
def test_nms_without_a_small_limit_is_refused(count, limit, dynamic):
    said = f"nms_rotated: max_output must be a constant of at most 300 for ONNX, got {limit} for"
    with pytest.raises(torch.onnx.OnnxExporterError, match=said):
        export(partial(suppress, max_output=limit), *candidates(count, 0), dynamic=dynamic)
