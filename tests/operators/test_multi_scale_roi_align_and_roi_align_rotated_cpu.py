"""What the table's oracles share with the operators, checked by other means; and the modules."""

import math
import pickle
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F

from ascend_ops import (
    MultiScaleRoIAlign,
    RoIAlignRotated,
    multi_scale_roi_align,
    roi_align,
    roi_align_rotated,
)
from ascend_ops.shared.roi_rotation import cosine_and_sine
from ascend_ops.testing.rows.roi import random_boxes
from ascend_ops.testing.rows.roi_align_rotated import turned
from ascend_ops.testing.table import normal

SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1.2e-7), (torch.float64, 1e-15)])
def test_the_series_of_roi_align_rotated_is_accurate_and_exact_at_quarters(dtype, error):
    degrees = torch.cat([torch.linspace(-720, 720, 20_001), torch.tensor([1e9, -3e38])]).to(dtype)
    radians = degrees.double().fmod(360).deg2rad()
    for actual, expected in zip(
        cosine_and_sine(degrees), (radians.cos(), radians.sin()), strict=True
    ):
        assert (actual - expected).abs().max() <= error
    cosines, sines = cosine_and_sine(90 * torch.arange(-4, 4, dtype=dtype))
    assert (cosines.tolist(), sines.tolist()) == ([1, 0, -1, 0] * 2, [0, 1, 0, -1] * 2)


def test_roi_align_rotated_agrees_with_grid_sample(cpu_kernel):
    x = normal(1, 3, 40, 50, dtype=torch.float64).requires_grad_()
    cx, cy, width, height, degrees = 26.3, 19.1, 21.0, 9.5, 127.0
    c, s = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    to_map = [[width * c, height * s, 2 * cx - 50], [-width * s, height * c, 2 * cy - 40]]
    theta = x.new_tensor(to_map) / x.new_tensor([[50], [40]])
    grid = F.affine_grid(theta[None], [1, 3, 2 * 3, 5 * 3], align_corners=False)
    expected = F.avg_pool2d(F.grid_sample(x, grid, align_corners=False), 3)

    box = x.new_tensor([[0, cx, cy, width, height, degrees]])
    actual, seed = roi_align_rotated(x, box, (2, 5), 1, 3), normal(1, 3, 2, 5).double()

    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, seed) for y in (actual, expected)))


@pytest.mark.parametrize("quarters", range(4))
def test_roi_align_rotated_by_quarters_turns_the_upright_bins(quarters):
    x, sides = normal(1, 2, 12, 12), (4, 8) if quarters % 2 else (8, 4)
    upright = roi_align(x, torch.tensor([[0, 2, 3, 10, 7.0]]), 4, aligned=True)
    rotated = roi_align_rotated(x, torch.tensor([[0, 6, 5, *sides, 90.0 * quarters]]), 4)
    torch.testing.assert_close(rotated, upright.rot90(-quarters, (2, 3)))


def test_roi_align_rotated_of_a_vast_box_visits_only_the_map(cpu_kernel):
    x, box = torch.full((1, 1, 20, 30), 1e12).double(), torch.tensor([[0, 9, 9, 1e7, 1e7, 90]])
    # Samples are a pixel apart, and those from -1 to the size count.
    assert roi_align_rotated(x, box, 1).item() == pytest.approx(22 * 32 / 100)


@pytest.mark.parametrize("rotated", [False, True])
def test_the_levels_of_multi_scale_roi_align_change_at_exact_areas(rotated):
    features = [torch.full((1, 1, 300, 300), float(level)) for level in range(4)]
    widths = torch.tensor([[56.0], [112], [224]]).view(torch.int32) + torch.arange(-3, 4).int()
    widths = widths.view(torch.float32).flatten()
    heights = torch.tensor([224.0, 448, 896]).repeat_interleave(7)
    boxes = F.pad(torch.stack([widths, heights], 1), (3, 0))
    boxes = turned(boxes) * torch.tensor([1, 1, 1, 1, 1, 0]) if rotated else boxes
    areas = [Fraction(float(area)) for area in widths * heights]

    pooled = multi_scale_roi_align(features, boxes, 1, SCALES, 1)

    assert pooled.flatten().tolist() == [sum(a >= s * s for s in (112, 224, 448)) for a in areas]
    assert pooled.unique().tolist() == [0, 1, 2, 3]


def test_an_unused_level_of_multi_scale_roi_align_gets_zeros_and_is_not_kept_alive():
    features = [normal(1, 2, 8, 8).requires_grad_() for _ in SCALES]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        pooled = multi_scale_roi_align(features, torch.tensor([[0, 1, 1, 9, 9.0]]), 2, SCALES)
    grads = torch.autograd.grad(pooled.sum(), features)

    assert [grad.sum().item() for grad in grads] == pytest.approx([8, 0, 0, 0])
    assert [tensor.numel() for tensor in saved] == [5, 1]


def test_multi_scale_roi_align_maps_over_levels():
    features, box = [torch.full((1, 1, 4, 4), 5.0), torch.ones(1, 1, 2, 2)], torch.zeros(1, 5)
    pool = torch.vmap(lambda own: multi_scale_roi_align(features, box, 1, [1, 1], levels=own))
    assert pool(torch.tensor([[1], [0], [1]])).flatten().tolist() == [1, 5, 1]


def test_the_modules_of_multi_scale_roi_align_and_roi_align_rotated():
    features = [normal(2, 3, 32 >> level, 32 >> level) for level in range(4)]
    boxes, rule = turned(random_boxes(9, 2, 128)), {"canonical_scale": 20, "canonical_level": 3}
    pyramid = MultiScaleRoIAlign((2, 3), SCALES, 2, True, **rule)
    expected = multi_scale_roi_align(features, boxes, (2, 3), SCALES, 2, True, **rule)
    single = RoIAlignRotated(2, 0.25, 3, False)

    for module in pickle.loads(pickle.dumps(pyramid)), torch.fx.symbolic_trace(pyramid):
        assert torch.equal(module(features, boxes), expected)
    assert torch.equal(
        single(features[0], boxes), roi_align_rotated(features[0], boxes, 2, 0.25, 3, False)
    )
    assert repr(single) == (
        "RoIAlignRotated(output_size=(2, 2), spatial_scale=0.25, sampling_ratio=3, aligned=False)"
    )
    assert repr(pyramid).endswith("aligned=True, canonical_scale=20.0, canonical_level=3)")
