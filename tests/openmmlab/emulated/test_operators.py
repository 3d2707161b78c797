"""MMCV's operators under the patch, on the CPU and the NPU, against formulas."""

import math

import numpy as np
import pytest
import shapely
import torch
from mmcv import ops
from mmcv.ops import multi_scale_deform_attn as attention
from openmmlab import formulas
from openmmlab.comparing import (
    assert_as_formula,
    assert_near,
    assert_second_derivatives_as_on_cpu,
    assert_takes_numpy_numbers,
)
from support.on_both import normal
from torch.nn import functional as F

import ascend_emulator

FEATURES = normal(2, 4, 7, 9)
ROIS = torch.tensor(
    [
        [1, 1.3, 2.1, 12.4, 9.7],
        [0, -4.6, -3.2, 5.1, 4.3],
        [0, 9.2, 7.4, 24.3, 16.1],
        [1, 3, 3, 3.5, 4],
    ]
)
TURNED = torch.tensor([[1, 8.2, 6.1, 9.3, 5.4, 0.4], [0, 3.1, 9.3, 12.2, 1.1, -2.1]])
BINS = 2, 3
LOGITS, LABELS, CLASS_WEIGHTS = 2 * normal(5, 3), torch.tensor([0, 2, 3, 1, -1]), normal(3).abs()
ROTATIONS = normal(18, 4).argsort(0).view(2, 3, 3, 4).int() + 1
SHAPES = [[3, 4], [2, 2]]
ATTENDED = normal(2, 16, 2, 4), normal(2, 3, 2, 2, 3, 2).sigmoid() * 1.2, normal(2, 3, 2, 2, 3)
CASES = {}


def case(name, ours, formula, trained, fixed=(), waits=False):
    """`waits` is for an operator whose default route reads its boxes or its sizes on the host."""
    CASES[name] = ours, formula, trained, fixed, waits


for mode, ratio, aligned in [("avg", 0, True), ("max", 0, True), ("max", 2, False)]:
    settings = BINS, 0.5, ratio, mode, aligned
    case(
        f"roi_align-{mode}-{ratio}",
        ops.RoIAlign(*settings),
        lambda x, rois, settings=settings: formulas.roi_align(x, rois, *settings),
        [FEATURES],
        [ROIS],
        waits=ratio == 0,
    )
for ratio in (0, 2):
    case(
        f"deform_roi_pool-{ratio}",
        lambda x, o, rois, n=ratio: ops.deform_roi_pool(x, rois, o, BINS, 0.5, n, 0.2),
        lambda x, o, rois, n=ratio: formulas.roi_align(x, rois, BINS, 0.5, n, "avg", True, o, 0.2),
        [FEATURES, normal(4, 2, *BINS)],
        [ROIS],
        waits=ratio == 0,
    )
case(
    "roi_pool",
    ops.RoIPool(BINS, 0.5),
    lambda x, rois: formulas.roi_pool(x, rois, BINS, 0.5),
    [FEATURES],
    [torch.cat([ROIS, torch.tensor([[0, 8, 2, 6.5, 9], [1, -9, 0, -1, 5]])])],
    waits=True,
)
for settings in [(BINS, 0.5, 0, True, False), (BINS, 0.5, 2, False, True)]:
    case(
        f"roi_align_rotated-{settings[2]}",
        ops.RoIAlignRotated(*settings),
        lambda x, rois, settings=settings: formulas.roi_align_rotated(x, rois, *settings),
        [FEATURES],
        [TURNED],
        waits=True,
    )
case(
    "riroi_align_rotated",
    ops.RiRoIAlignRotated(BINS, 0.5, 2, 4, True),
    lambda x, rois: formulas.riroi_align_rotated(x, rois, BINS, 0.5, 2, 4, True),
    [normal(2, 8, 7, 9)],
    [TURNED],
    waits=True,
)
case(
    "deform_conv2d-of-a-new-layer",
    lambda x, offset, weight: ops.deform_conv2d(x, offset, weight, 1, 1),
    lambda x, offset, weight: formulas.deform_conv2d(
        x, offset, torch.ones_like(offset), weight, 1, 1
    ),
    [FEATURES, torch.zeros(2, 18, 7, 9), normal(3, 4, 3, 3)],
)
case(
    "modulated_deform_conv2d-with-a-larger-maps-offsets",
    lambda *args: ops.modulated_deform_conv2d(*args, 2, 1),
    lambda *args: formulas.deform_conv2d(*args[:4], 2, 1) + args[4][:, None, None],
    [FEATURES, normal(2, 12, 7, 9), normal(2, 6, 7, 9), normal(3, 4, 3, 2), normal(3)],
)
for starts in ([0, 12], [4, 0]):
    case(
        f"ms_deform_attn-{starts[0]}",
        lambda value, at, weights, *levels: attention.MultiScaleDeformableAttnFunction.apply(
            value, *levels, at, weights, 64
        ),
        lambda value, at, weights, *levels: formulas.deformable_attention(
            value, *(sizes.tolist() for sizes in levels), at, weights
        ),
        ATTENDED,
        [torch.tensor(SHAPES), torch.tensor(starts)],
        waits=True,
    )
for reduction, divisor in ("sum", 1), ("mean", 5):
    case(
        f"sigmoid_focal_loss-{reduction}",
        ops.SigmoidFocalLoss(1.5, 0.3, reduction=reduction),
        lambda x, labels, n=divisor: formulas.sigmoid_focal_loss(x, labels, 1.5, 0.3).sum() / n,
        [LOGITS],
        [LABELS],
    )
case(
    "sigmoid_focal_loss-weighted",
    lambda x, labels, weight: ops.sigmoid_focal_loss(x, labels, 2.0, 0.25, weight, "none"),
    lambda x, labels, w: (
        formulas.sigmoid_focal_loss(x, labels, 2, 0.25)
        * w.new_tensor([w[0], w[2], 1, w[1], 1])[:, None]
    ),
    [LOGITS],
    [LABELS, CLASS_WEIGHTS],
)
case(
    "softmax_focal_loss",
    lambda x, labels, weight: ops.softmax_focal_loss(x, labels, 2.0, 0.25, weight),
    lambda x, labels, weight: (
        F.nll_loss(
            0.25 * (1 - x.softmax(1)) ** 2 * x.log_softmax(1), labels, weight, None, -1, None, "sum"
        )
        / 5
    ),
    [LOGITS],
    [LABELS.clamp(max=2), CLASS_WEIGHTS],
)
case(
    "masked_conv2d",
    lambda x, weight, bias, mask: ops.masked_conv2d(x, mask, weight, bias, 1),
    lambda x, weight, bias, mask: F.conv2d(x, weight, bias, padding=1) * (mask > 0),
    [FEATURES[:1], normal(3, 4, 3, 3), normal(3)],
    [normal(1, 7, 9)],
)
case(
    "carafe",
    ops.CARAFE(3, 2, 2),
    lambda x, masks: formulas.carafe(x, masks, 3, 2, 2),
    [FEATURES, normal(2, 18, 14, 18)],
)
for points in (1, 5):
    case(
        f"rotated_feature_align-{points}",
        lambda x, boxes, n=points: ops.rotated_feature_align(x, boxes, 0.5, n),
        lambda x, boxes, n=points: formulas.rotated_feature_align(x, boxes, 0.5, n),
        [normal(2, 3, 3, 4)],
        [3 * normal(2, 3, 4, 5) + 3],
    )
case(
    "active_rotated_filter",
    ops.active_rotated_filter,
    formulas.active_rotated_filter,
    [normal(2, 3, 2, 3, 3)],
    [ROTATIONS],
)
case(
    "corner_pool",
    ops.CornerPool("top"),
    lambda x: torch.stack([x[:, :, row:].amax(2) for row in range(7)], 2),
    [FEATURES],
)
case(
    "chamfer_distance",
    lambda a, b: torch.cat(ops.chamfer_distance(a, b)[:2], 1),
    lambda a, b: torch.cat([torch.cdist(a, b).amin(2), torch.cdist(a, b).amin(1)], 1) ** 2,
    [normal(2, 5, 2), normal(2, 3, 2)],
)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, device):
    ours, formula, trained, fixed, waits = CASES[name]
    cost = assert_as_formula(ours, formula, trained, fixed, device)
    assert waits or cost.waits == 0


@pytest.mark.parametrize("name", ["chamfer_distance", "riroi_align_rotated", "softmax_focal_loss"])
def test_second_derivatives(name):
    ours, _, trained, fixed, _ = CASES[name]
    assert_second_derivatives_as_on_cpu(ours, trained, fixed)


@pytest.mark.parametrize("name", CASES)
def test_channels_last_in_half_precision(name):
    ours, _, (first, *others), fixed, _ = CASES[name]
    first, others = first.half(), [tensor.half() for tensor in others]
    expected = ours(first.float(), *(tensor.float() for tensor in others), *fixed)
    if first.dim() == 4:
        first = first.contiguous(memory_format=torch.channels_last)
    actual = ours(first, *others, *fixed)
    assert actual.dtype is torch.float16
    assert actual.is_contiguous() or name in ("corner_pool", "masked_conv2d")  # as torch's layers
    assert_near(actual, expected, tolerance=1e-2)


@pytest.mark.parametrize("name", [name for name in CASES if "roi_" in name])
def test_no_boxes(name, device):
    ours, _, (features, *offset), (rois,), _ = CASES[name]
    features = features.to(device, copy=True).requires_grad_()
    pooled = ours(features, *(tensor[:0].to(device) for tensor in (*offset, rois)))
    assert pooled.shape == (0, features.shape[1], *BINS)
    assert not torch.autograd.grad(pooled.sum(), features)[0].any()


CENTRES, SIDES = 4 * normal(24, 2), 3 + 2 * normal(25, 2)[1:].abs()
BOXES = torch.cat([CENTRES - SIDES / 2, CENTRES + SIDES / 2], 1)
ROTATED = torch.cat([CENTRES, SIDES, 2 * normal(24, 1)], 1)
QUADRILATERALS = torch.tensor(
    [formulas.rectangle(*row).exterior.coords[:4] for row in ROTATED.tolist()]
).flatten(1) + 0.2 * normal(24, 8)
POINT_SETS = (CENTRES[:, None] + 2 * normal(24, 9, 2)).flatten(1)
SCORES, CLASSES = normal(24).sigmoid(), torch.arange(24) % 2


def upright(offset):
    return lambda x1, y1, x2, y2: shapely.box(x1, y1, x2 + offset, y2 + offset)


def turned(clockwise):
    return lambda *row: formulas.rectangle(*row[:4], row[4] if clockwise else -row[4])


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize(
    ("name", "rows", "shape_of", "options"),
    [
        ("bbox_overlaps", BOXES, upright(1), {"offset": 1}),
        ("box_iou_rotated", ROTATED, turned(True), {}),
        ("box_iou_rotated", ROTATED, turned(False), {"clockwise": False}),
        ("box_iou_quadri", QUADRILATERALS, formulas.hull, {}),
    ],
)
def test_overlaps(name, rows, shape_of, options, mode, device):
    first, second = rows[:12], torch.cat([rows[:1], rows[13:]])
    expected, function = formulas.overlaps(shape_of, first, second, mode), getattr(ops, name)
    first, second = first.to(device, copy=True).requires_grad_(), second.to(device)
    actual = function(first, second, mode, **options)
    assert not actual.requires_grad  # models use it as a target
    assert_near(actual.cpu(), expected, 1e-5)
    assert_near(function(first, second, mode, True, **options).cpu(), expected.diag(), 1e-5)
    assert function(first.new_empty(0), second, mode, **options).shape == (0, 12)


def test_differentiable_overlaps(device):
    first, second = ROTATED[:6], ROTATED[:6] + 0.5 * normal(6, 5)

    def expected(rows):
        return formulas.overlaps(turned(True), rows, second).diag()

    boxes = first.to(device, copy=True).requires_grad_()
    ious = ops.diff_iou_rotated_2d(boxes[None], second[None].to(device))[0]
    assert_near(ious.cpu(), expected(first))
    (gradient,) = torch.autograd.grad(ious.sum(), boxes)
    assert_near(gradient.cpu(), formulas.slopes(expected, first.double()))

    cubes = torch.tensor([[0, 0, 0, 2, 4, 2, 0], [1, 0, 1, 4, 2, 2, math.pi / 2]], device=device)
    assert ops.diff_iou_rotated_3d(*cubes[:, None, None]).item() == pytest.approx(4 / 28)


@pytest.mark.parametrize(
    ("rows", "shape_of", "config"),
    [
        (BOXES, upright(0), {"type": "nms"}),
        (BOXES, upright(1), {"offset": 1, "score_threshold": 0.4, "max_num": 7}),
        (ROTATED, turned(True), {"type": "nms_rotated"}),
        (ROTATED, turned(False), {"type": "nms_rotated", "clockwise": False}),
        (QUADRILATERALS + 20, formulas.hull, {"type": "nms_quadri"}),
    ],
)
def test_suppression(rows, shape_of, config, device):
    ious, options = formulas.overlaps(shape_of, rows, rows), {"iou_threshold": 0.15, **config}
    boxes, scores, classes = rows.to(device, copy=True), SCORES.to(device), CLASSES.to(device)

    def check(result, ious):
        kept = formulas.greedy(ious, SCORES, 0.15)
        kept = [i for i in kept if SCORES[i] > config.get("score_threshold", 0)]
        kept = kept[: config.get("max_num")]
        assert result[1].tolist() == kept
        assert torch.equal(result[0].cpu(), torch.cat([rows, SCORES[:, None]], 1)[kept])
        assert torch.equal(boxes.cpu(), rows)

    within_class = ious * (CLASSES[:, None] == CLASSES)
    check(ops.batched_nms(boxes, scores, classes, options), within_class)
    check(ops.batched_nms(boxes, scores, classes, options, class_agnostic=True), ious)
    check(ops.batched_nms(boxes, scores, classes, {**options, "split_thr": 9}, True), within_class)
    function = getattr(ops, options.pop("type", "nms"))
    labels = {} if function is ops.nms else {"labels": classes}  # which MMCV does not read
    check(function(boxes, scores, **options, **labels), ious)


@pytest.mark.parametrize(
    ("method", "factor", "min_score"),
    [
        ("linear", lambda iou: 1 - iou * (iou >= 0.2), 0.1),
        ("gaussian", lambda iou: math.exp(-(iou**2) / 0.3), 0.1),
        ("naive", lambda iou: iou < 0.2, 0.3),
        ("naive", lambda iou: iou < 0.2, 0),
    ],
)
def test_soft_nms(method, factor, min_score, device):
    taken = formulas.soft_nms(
        formulas.overlaps(upright(1), BOXES, BOXES), SCORES, factor, min_score
    )
    dets, kept = ops.soft_nms(BOXES.to(device), SCORES.to(device), 0.2, 0.3, min_score, method, 1)
    assert kept.tolist() == list(taken) and kept.device.type == device
    scores = torch.tensor(list(taken.values()))
    assert_near(dets.cpu(), torch.cat([BOXES[list(taken)], scores[:, None]], 1), 1e-5)


def test_nms_match(device):
    dets = [[0, 0, 2, 1, 0.5], [0, 0, 4, 1, 0.9], [9, 9, 9, 9, 0.7], [0, 0, 3, 1, 0.6]]
    groups = ops.nms_match(torch.tensor(dets, device=device), 0.5)  # which the first pair reaches
    assert [group.tolist() for group in groups] == [[1, 3, 0], [2]]
    assert groups[0].device.type == device
    assert [list(group) for group in ops.nms_match(np.array(dets), 0.6)] == [[1, 3], [2], [0]]


def test_point_sets(device):
    grid = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2).view(1, 18)  # a new model's
    sets, polygons = torch.cat([POINT_SETS[:11], grid]), QUADRILATERALS[:12]
    given = sets.to(device), polygons.to(device)
    with ascend_emulator.costs() as cost:
        ious, (gious, gradient) = ops.convex_iou(*given), ops.convex_giou(*given)
        rectangles, inside = (
            ops.min_area_polygons(given[0]),
            ops.points_in_polygons(given[0].view(-1, 2), given[1]),
        )
    assert cost.waits == 0
    assert_near(ious.cpu(), formulas.overlaps(formulas.hull, sets, polygons), 1e-5)
    targets = [formulas.hull(*row) for row in polygons.tolist()]

    def expected(rows):
        hulls = [formulas.hull(*row) for row in rows.tolist()]
        return rows.new_tensor(list(map(formulas.giou, hulls, targets)))

    assert_near(gious.cpu(), expected(sets), 1e-5)
    assert_near(gradient[:11].cpu(), formulas.slopes(expected, sets[:11].double()))
    assert not gradient[-1].view(9, 2)[1::2].any()  # a point on an edge is no corner
    for row, corners in zip(sets.tolist(), rectangles.tolist(), strict=True):
        hull, rectangle = formulas.hull(*row), formulas.hull(*corners)
        assert rectangle.area == pytest.approx(shapely.oriented_envelope(hull).area, rel=1e-5)
        assert rectangle.buffer(1e-5).contains(hull)
    assert rectangles[-1].tolist() == [1, -1, -1, -1, -1, 1, 1, 1]
    points = shapely.points(sets.view(-1, 1, 2).numpy())
    assert inside.tolist() == shapely.contains(targets, points).tolist()


OFFSETS, FILTERS = normal(2, 18, 7, 9), normal(3, 4, 3, 3)
WITH_SETTINGS = {
    "roi_pool": lambda i, f: ops.RoIPool(i(2), f(0.5))(FEATURES, ROIS),
    "roi_align": lambda i, f: [
        ops.roi_align(FEATURES, ROIS, i([2, 3]), f(0.5), i(2), mode) for mode in ("avg", "max")
    ],
    "deform_roi_pool": lambda i, f: ops.deform_roi_pool(
        FEATURES, ROIS, normal(4, 2, 2, 2), i(2), f(0.5), i(0), f(0.25)
    ),
    "riroi_align_rotated": lambda i, f: ops.riroi_align_rotated(
        FEATURES, TURNED, i(2), f(0.5), i(2), i(4)
    ),
    "deform_conv2d": lambda i, f: ops.deform_conv2d(FEATURES, OFFSETS, FILTERS, *i([1] * 5)),
    "modulated_deform_conv2d": lambda i, f: ops.modulated_deform_conv2d(
        FEATURES, OFFSETS, OFFSETS[:, :9], FILTERS, None, *i([2, 1, 1, 1, 1])
    ),
    "masked_conv2d": lambda i, f: ops.masked_conv2d(FEATURES, FEATURES[:, 0], FILTERS, None, i(1)),
    "carafe": lambda i, f: ops.carafe(FEATURES, OFFSETS, *i([3, 2, 1])),
    "rotated_feature_align": lambda i, f: ops.rotated_feature_align(
        FEATURES, normal(2, 7, 9, 5), f(0.5), i(5)
    ),
    "focal_losses": lambda i, f: [
        loss(LOGITS, LABELS.clamp(max=2), f(1.5), f(0.25))
        for loss in (ops.sigmoid_focal_loss, ops.softmax_focal_loss)
    ],
    "bbox_overlaps": lambda i, f: ops.bbox_overlaps(BOXES, BOXES, offset=i(1)),
    "nms": lambda i, f: ops.nms(BOXES, SCORES, f(0.25), i(1), f(0.125), i(5)),
    "nms_rotated": lambda i, f: ops.nms_rotated(ROTATED, SCORES, f(0.25)),
    "nms_quadri": lambda i, f: ops.nms_quadri(QUADRILATERALS, SCORES, f(0.25)),
    "soft_nms": lambda i, f: ops.soft_nms(BOXES, SCORES, f(0.25), f(0.5), f(0.125), offset=i(1)),
}


@pytest.mark.parametrize("name", WITH_SETTINGS)
def test_settings_may_be_numpy_numbers(name):
    assert_takes_numpy_numbers(WITH_SETTINGS[name])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.border_align(FEATURES, normal(2, 63, 4), 2), NotImplementedError, "border_al"),
        (lambda: ops.roi_align(FEATURES, ROIS, 2, 1, 0, "min"), ValueError, "pool_mode.*'min'"),
        (lambda: ops.roi_align(FEATURES, ROIS + 1, 2, 1, 0, "max"), IndexError, "image index"),
        (lambda: ops.roi_align(FEATURES, ROIS, 2, 1e9, 0, "max"), ValueError, "at most 4096"),
        (lambda: ops.carafe(FEATURES, FEATURES, 2, 1, 1), ValueError, "kernel_size.*got 2"),
        (lambda: ops.deform_conv2d(FEATURES, FEATURES, normal(3, 4, 1, 1)), ValueError, "offset"),
        (lambda: ops.convex_iou(BOXES, BOXES), ValueError, r"pointsets must have shape \[N, 18\]"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
