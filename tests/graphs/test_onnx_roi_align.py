"""Exported multi_scale_roi_align and roi_align_rotated, beyond the table's examples."""

import math

import pytest
import torch
from graphs.cann import cann_runtime
from graphs.helpers import (
    as_tuple,
    check_both_ways,
    export,
    loaded_modules,
    onnx_runtime,
    random_boxes,
)

import ascend_ops
from ascend_ops.testing.rows.roi_align_rotated import turned

SCALES = [0.5, 0.25, 0.125]


def pyramid(images, side):
    return [torch.randn(images, 3, side >> level, 1 + (side >> level)) for level in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize(("shaped", "ratio"), [(torch.clone, -1), (turned, 2)])
def test_multi_scale_roi_align_with_dynamic_sizes_and_odd_boxes(shaped, ratio):
    def pool(boxes, *features):
        return ascend_ops.multi_scale_roi_align(
            features, boxes, 2, SCALES, ratio, canonical_scale=32
        )

    odd = torch.tensor([[0, 9, 9, 3, 30], [0, 0, 0, 0, 0], [0, math.nan, 0, 5, 5], [0, 0, 0, 8, 8]])
    samples = [
        (shaped(random_boxes(30, 2, 40)), *pyramid(2, 20)),
        (shaped(odd), *pyramid(1, 8)),
        (shaped(odd[:0]), *pyramid(3, 12)),
    ]
    check_both_ways(pool, export(pool, *samples[0]), samples)


@pytest.mark.parametrize("runtime", [None, pytest.param("cann", marks=pytest.mark.slow)])
def test_a_bad_level_or_image_of_multi_scale_roi_align_gives_nan(runtime):
    def pool(boxes, levels, *features):
        halves = [each.half() for each in features]
        return ascend_ops.multi_scale_roi_align(halves, boxes, 1, SCALES[:2], 1, levels=levels)

    boxes = torch.tensor([[image, 1, 1, 5, 5.0] for image in (0, 0, 0, 0, 1)])
    inputs = boxes, torch.tensor([1, 0, 2, -1, 0]), torch.ones(1, 1, 4, 4), torch.zeros(1, 1, 2, 2)
    model = export(pool, *inputs, dynamic=False, runtime=runtime)
    for run in (cann_runtime if runtime else onnx_runtime)(model), *loaded_modules(model):
        assert as_tuple(run(*inputs))[0].nan_to_num(-1).flatten().tolist() == [0, 1, -1, -1, -1]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_roi_align_rotated_places_its_samples_to_the_last_bit(dtype):
    """On a map whose values are their columns, a lone sample's value is its x."""
    pool, x = (
        ascend_ops.RoIAlignRotated((1, 2), 1, 1),
        torch.arange(2, dtype=dtype).view(1, 1, 1, 2),
    )
    degrees = torch.cat(
        [torch.linspace(-800, 800, 999), 45 * torch.arange(9), torch.tensor([3e38])]
    )
    boxes = torch.nn.functional.pad(degrees[:, None], (5, 0)) + torch.tensor([0, 1, 0.5, 1, 0, 0])
    model = export(lambda *inputs: pool(*inputs), x, boxes, dynamic=False)
    check_both_ways(pool, model, [(x, boxes)], rtol=0, atol=0)


def test_roi_align_rotated_refuses_adaptive_sampling():
    inputs = torch.ones(1, 1, 4, 4), torch.zeros(2, 6)
    said = "roi_align_rotated: sampling_ratio must be positive for ONNX, got -1"
    with pytest.raises(torch.onnx.OnnxExporterError, match=said):
        export(lambda x, boxes: ascend_ops.roi_align_rotated(x, boxes, 2), *inputs, dynamic=False)
