"""static_detector on the CPU, against the model that it stands for."""

import contextlib
import io
import math

import numpy as np
import pytest
import torch
from graphs.helpers import Results
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import ascend_ops
from ascend_ops import static_detector
from ascend_ops.detectors import candidates, keypoints

ascend_ops.patch_torchvision()

from models.tiny_detectors import (  # noqa: E402
    CHANNELS,
    FAMILIES,
    LIMIT,
    NAMES,
    SIZE,
    assert_finds,
    let_few_pass,
    random_images,
    set_threshold,
    tiny_detector,
)
from torchvision.models import detection  # noqa: E402
from torchvision.ops import MultiScaleRoIAlign  # noqa: E402


def quick(*names):
    return [n if n in names else pytest.param(n, marks=pytest.mark.slow) for n in FAMILIES]


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def both_ways(static, images):
    """Plain CPU tensors skip the padding. Under a mode they go the way of a graph."""
    for mode in (contextlib.nullcontext(), Results()):
        with mode:
            found = static(images)
        yield found


def check(model, images, static=None, **options):
    static = static or static_detector(model, images.shape[2:])
    expected = model(images)
    return [assert_finds(found, expected, **options) for found in both_ways(static, images)][1]


@pytest.mark.parametrize("name", NAMES)
def test_it_finds_many_few_and_none(name):
    model, images = tiny_detector(name), random_images(3)
    static = static_detector(model, SIZE)
    assert max(check(model, images, static)) == LIMIT
    let_few_pass(model, images)
    assert check(model, images, static)[0] == 3
    set_threshold(model, 1.0)
    assert check(model, images, static) == [0, 0, 0]
    assert {len(value[0]) for value in static(images).values() if value.dim() > 1} == {LIMIT}


RESIZING = {
    "not resized": ({}, (56, 64)),
    "shrunk": ({}, (131, 97)),
    "held by max_size": ({"max_size": 70}, (30, 100)),
    "the last min_size": ({"min_size": (32, 48)}, SIZE),
    "fixed_size": ({"fixed_size": (50, 70)}, SIZE),
    "size_divisible": ({"size_divisible": 5}, SIZE),
    "one feature map": ({"strides": (8,)}, SIZE),
    "strides that skip a level": ({"strides": (4, 4)}, SIZE),
    "equal strides": ({"strides": (8, 1)}, SIZE),
}


@pytest.mark.parametrize("case", RESIZING)
@pytest.mark.parametrize("name", ["mask_rcnn", "keypoint_rcnn", "retinanet"])
def test_other_geometries(name, case):
    changes, size = RESIZING[case]
    assert min(check(tiny_detector(name, **changes), random_images(2, size))) > 0


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("faster_rcnn", {"rpn_score_thresh": 0.75, "box_detections_per_img": 200}),
        ("faster_rcnn", {"rpn_pre_nms_top_n_test": 5, "box_detections_per_img": 200}),
        ("faster_rcnn", {"rpn_pre_nms_top_n_test": 9999, "rpn_post_nms_top_n_test": 9999}),
        ("faster_rcnn", {"rpn_nms_thresh": 0.1, "box_nms_thresh": 0.9, "box_score_thresh": 0}),
        # Such weights throw boxes out of the image, where clipping leaves them no width.
        ("mask_rcnn", {"bbox_reg_weights": (0.1, 0.2, 0.3, 0.4), "box_detections_per_img": 99}),
        ("retinanet", {"topk_candidates": 7, "detections_per_img": 200}),
        ("retinanet", {"topk_candidates": 9999, "nms_thresh": 0.1, "detections_per_img": 999}),
        ("fcos", {"topk_candidates": 7, "detections_per_img": 200}),
        ("fcos", {"score_thresh": 0.7, "detections_per_img": 200}),
        ("ssd", {"topk_candidates": 20, "detections_per_img": 200}),
        ("ssd", {"strides": (16,), "topk_candidates": 9999, "detections_per_img": 200}),
    ],
)
def test_other_limits_and_thresholds(name, changes):
    assert min(check(tiny_detector(name, **changes), random_images())) > 0


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mask_rcnn", {"rpn_score_thresh": 1.1}),
        ("keypoint_rcnn", {"box_detections_per_img": 0}),
        ("retinanet", {"topk_candidates": 0}),
        ("ssd", {"topk_candidates": 0}),
    ],
)
def test_settings_that_leave_nothing(name, changes):
    assert check(tiny_detector(name, **changes), random_images()) == [0, 0]


def test_grey_images():
    model = tiny_detector("fcos", colours=1, image_mean=[0.5], image_std=[0.2])
    assert check(model, random_images(colours=1)) == [LIMIT] * 2


def test_a_pooler_keeps_the_scales_that_it_has():
    model = tiny_detector("faster_rcnn")
    model(random_images())
    model.roi_heads.box_roi_pool.scales = [0.2, 0.1, 0.05]
    check(model, random_images())


def test_proposals_tie_as_in_the_model_on_a_flat_image():
    model, images = tiny_detector("faster_rcnn"), torch.full((1, 3, *SIZE), 0.9)
    resized, _ = model.transform(images)
    features = model.backbone(resized.tensors)
    (expected,), _ = model.rpn(resized, features)
    boxes, is_proposed = static_detector(model, SIZE)._propose(list(features.values()))
    torch.testing.assert_close(boxes[is_proposed], expected)


def test_equal_scores_go_by_anchor_and_then_by_class():
    model = tiny_detector("retinanet", nms_thresh=1.0, min_size=64)
    for head in (model.head.classification_head.cls_logits, model.head.regression_head.bbox_reg):
        head.weight.zero_(), head.bias.zero_()
    for found in both_ways(static_detector(model, 64), random_images(1, (64, 64))):
        assert found["labels"].tolist() == [[0, 1, 2, 3, 4] * 2 + [0, 1]]
        assert found["boxes"][0, ::5].tolist() == [[0, 0, 8, 4], [0, 0, 6, 6], [0, 0, 4, 8]]


@pytest.mark.parametrize("threshold", [0.0, 0.9, 0.98])
@pytest.mark.parametrize("has_quality", [False, True])
def test_each_level_keeps_its_best_pairs_among_many_classes_and_ties(has_quality, threshold):
    torch.manual_seed(0)
    sizes, limit, classes = [900, 301, 4], 9, 91
    logits = (torch.randn(2, sum(sizes), classes) * 4).round() / 4
    quality = (torch.rand(2, sum(sizes), 1) * 4).ceil() / 4 if has_quality else None
    logits[0, 7, :2], logits[1, -1, 5] = torch.tensor([math.nan, 9]), 9
    scores = (logits.sigmoid() * quality).sqrt() if has_quality else logits.sigmoid()
    cut = candidates.Cut(sizes, limit, threshold)
    for anchors, labels, found in both_ways(lambda logits: cut(logits, quality), logits):
        for image in range(2):
            expected, start = [], 0
            for level in scores[image].split(sizes):
                values = level.flatten().numpy().round(6)
                best = np.argsort(-values, kind="stable")[:limit]
                expected += (start + best[values[best] > threshold]).tolist()
                start += len(values)
            pairs = (anchors * classes + labels)[image, found[image] > threshold]
            assert expected and sorted(pairs.tolist()) == sorted(expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_nan_is_no_detection_and_hides_none(name):
    # Padding is flat, and so gives equal scores.
    model = tiny_detector(name, **{} if name == "ssd" else {"size_divisible": 1})
    images = random_images(3)
    images[0], images[1, :, :, :20] = math.nan, math.nan
    if name in ("retinanet", "fcos"):
        model.head.classification_head.cls_logits.bias[1::5] = math.nan
    counts = check(model, images)
    assert counts[0] == 0 and counts[2] > 0


@pytest.mark.parametrize("fits_at_once", [True, False])
def test_keypoints_are_the_models_for_boxes_of_every_size(fits_at_once, monkeypatch):
    monkeypatch.setattr(keypoints, "_MOST_PIXELS", 2**26 if fits_at_once else 1)
    torch.manual_seed(0)
    sides = torch.tensor([[0.3, 1], [1.5, 90], [7, 13.2], [14, 20], [29.9, 3], [160, 120]])
    corners = torch.rand(6, 2) * (torch.tensor([160, 120]) - sides)
    boxes, maps = torch.cat([corners, corners + sides], 1), torch.randn(6, 40, 20, 14)
    # A ridge two values wide overshoots by a sixth, and so beats a slope that ends higher.
    maps[:, 0] = torch.rand(6, 20, 14) / 50 + torch.linspace(0, 1.15, 20)[:, None]
    maps[:, 0, :8] *= 0.1
    maps[:, 0, 1:6, 5:7] += 1
    points, scores = detection.roi_heads.heatmaps_to_keypoints(maps, boxes)
    for found in both_ways(lambda maps: keypoints.locate_peaks(maps, boxes, (120, 160)), maps):
        torch.testing.assert_close(found, (points[..., :2], scores), rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", NAMES)
def test_no_size_depends_on_data(name):
    static = static_detector(tiny_detector(name), SIZE)
    expected = {key: (v.shape, v.dtype) for key, v in static(random_images()).items()}
    found = static.to("meta")(random_images().to("meta"))
    assert {key: (v.shape, v.dtype) for key, v in found.items()} == expected


@pytest.mark.parametrize("name", FAMILIES)
def test_it_follows_the_dtype_and_autocast(name):
    model, images = tiny_detector(name), random_images()
    let_few_pass(model, images)
    static = static_detector(model, SIZE)
    with torch.autocast("cpu", torch.float16):
        assert max(check(model, images, static, tolerance=4e-3)) > 0
    static.half()
    assert max(check(model, images.half(), static, tolerance=4e-3)) > 0
    static.double()
    assert max(check(model, images.double(), static, tolerance=2e-6)) > 0


@pytest.mark.parametrize("name", ["mask_rcnn", "keypoint_rcnn", "fcos", "ssd"])
def test_gradients_are_the_models(name):
    model, images = tiny_detector(name), random_images(1)
    let_few_pass(model, images)
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(found["scores"].sum() + found["boxes"].sum(), images)
            for found in (static_detector(model, SIZE)(images.requires_grad_()), model(images)[0])
        )
    assert theirs[0].any()
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["keypoint_rcnn", "fcos"])
def test_it_shares_the_weights_and_pickles(name):
    model, images = tiny_detector(name), random_images()
    static = static_detector(model, np.array(SIZE))
    assert list(map(id, static.parameters())) == list(map(id, model.parameters()))
    assert list(static.state_dict()) == [f"model.{key}" for key in model.state_dict()]
    model.backbone.stages[0][0].weight.neg_()
    torch.save(static, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    before = images.clone()
    assert_finds(loaded(images.contiguous(memory_format=torch.channels_last)), model(images))
    assert_finds(static(images), model(images))
    assert torch.equal(images, before)


def few_then_others(name):
    """A model with few detections, its static form, and two batches."""
    model, images = tiny_detector(name), random_images()
    let_few_pass(model, images)
    return model, static_detector(model, SIZE), (random_images(seed=2), images)


@pytest.mark.parametrize("name", quick("fcos"))
def test_it_compiles_to_one_graph(name):
    model, static, batches = few_then_others(name)
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(static, backend=counter, fullgraph=True)
    for images in batches:
        assert_finds(compiled(images), model(images))
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", quick("ssd"))
def test_it_exports(name):
    model, static, (example, images) = few_then_others(name)
    program = torch.export.export(static, (example,))
    assert not program.range_constraints
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_finds(loaded(images), model(images))


def overriding(part, method):
    base = type(part)
    part.__class__ = type("Mine", (base,), {method: lambda *a: getattr(base, method)(*a)})


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("faster_rcnn", "forward"),
        ("faster_rcnn", "rpn.filter_proposals"),
        ("faster_rcnn", "rpn.anchor_generator.forward"),
        ("faster_rcnn", "roi_heads.postprocess_detections"),
        ("faster_rcnn", "roi_heads.box_coder.decode_single"),
        ("mask_rcnn", "roi_heads.mask_roi_pool.forward"),
        ("retinanet", "postprocess_detections"),
        ("fcos", "box_coder.decode"),
        ("ssd", "transform.normalize"),
    ],
)
def test_logic_that_it_cannot_mirror_is_an_error(name, path):
    *parents, method = path.split(".")
    for override in (overriding, lambda part, method: setattr(part, method, print)):
        part = model = tiny_detector(name)
        for parent in parents:
            part = getattr(part, parent)
        override(part, method)
        with pytest.raises(TypeError, match=rf"static_detector: model\.{path} must be that of"):
            static_detector(model, SIZE)


def test_a_subclass_may_change_the_training_the_heads_and_the_anchors_shapes():
    class Tall(detection.anchor_utils.AnchorGenerator):
        def generate_anchors(self, *args):
            return super().generate_anchors(*args) * torch.tensor([1, 1.3, 1, 1.3])

    model = tiny_detector("retinanet", anchor_generator=Tall([8, 16, 32], [1.0]))
    overriding(model, "compute_loss"), overriding(model.head, "forward")
    check(model, random_images())


def test_bad_models_and_sizes():
    with pytest.raises(TypeError, match=r"static_detector: model must be .* got Conv2d"):
        static_detector(nn.Conv2d(3, CHANNELS, 1), SIZE)
    model = tiny_detector("faster_rcnn")
    for size in [(0, 5), (3, 45, 70), ()]:
        with pytest.raises(ValueError, match="image_size must be a positive"):
            static_detector(model, size)
    with pytest.raises(TypeError, match=r"image_size takes integers, got 45\.5"):
        static_detector(model, (45.5, 70))

    model.backbone.train()
    with pytest.raises(ValueError, match=r"model\.backbone must be in eval mode"):
        static_detector(model, SIZE)
    with (
        model.eval().rpn.register_forward_hook(print),
        pytest.raises(ValueError, match=r"model\.rpn must have no forward hook"),
    ):
        static_detector(model, SIZE)
    model.roi_heads.box_roi_pool = MultiScaleRoIAlign(["p2"], 3, 2)
    with pytest.raises(ValueError, match=r"must name some of the feature maps \['0', '1', '2'\]"):
        static_detector(model.eval(), SIZE)
    model.roi_heads.box_roi_pool = nn.Identity()
    with pytest.raises(TypeError, match="must be torchvision's MultiScaleRoIAlign, got Identity"):
        static_detector(model.eval(), SIZE)


def test_bad_calls():
    static, images = static_detector(tiny_detector("ssd"), SIZE), random_images()
    for bad, error, message in [
        (list(images), TypeError, "must be a tensor, got list"),
        (images.byte(), TypeError, r"must be float.* got torch\.uint8"),
        (images[0], ValueError, r"must have shape \[B, 3, 45, 70\], got \[3, 45, 70\]"),
        (images.mT, ValueError, r"must have shape \[B, 3, 45, 70\], got \[2, 3, 70, 45\]"),
        (images[:0], ValueError, "must hold an image"),
    ]:
        with pytest.raises(error, match=f"static_detector: images {message}"):
            static(bad)
    with pytest.raises(ValueError, match="model must be in eval mode"):
        static.train()(images)
