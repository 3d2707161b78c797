"""static_detector on the emulated NPU, against the model on the CPU."""

import copy
import re
import runpy
import sys

import pytest
import torch
from models.tiny_detectors import (
    LIMIT,
    NAMES,
    SIZE,
    assert_finds,
    let_few_pass,
    random_images,
    set_threshold,
    tiny_detector,
)
from support.documentation import ROOT, blocks

import ascend_emulator
import ascend_ops
from ascend_ops import static_detector

pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.fixture
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def fused():
    with ascend_ops.npu.use_route("fused"):
        yield


def on_both(name):
    """A model that finds few objects, and the static form of its copy on the NPU."""
    model = tiny_detector(name)
    let_few_pass(model, random_images())
    return model, static_detector(copy.deepcopy(model), SIZE).npu()


@pytest.mark.parametrize("name", NAMES)
def test_the_default_routes_find_the_same(name):
    (model, static), images = on_both(name), random_images()
    assert assert_finds(static(images.npu()), model(images))[0] == 3


@pytest.mark.parametrize(
    "name", [n if n == "fcos" else pytest.param(n, marks=pytest.mark.slow) for n in NAMES]
)
def test_it_never_waits_and_replays_on_new_images(name, fused):
    model, static = on_both(name)
    images, graph = random_images(seed=2).npu(), torch.npu.NPUGraph()
    with ascend_emulator.costs() as used:
        static(images)
    assert (used.waits, used.fallbacks, used.on_ai_cpu, used.to_host) == (0, 0, 0, 0)

    with torch.npu.graph(graph):
        found = static(images)
    counts = []
    for new in (random_images(), torch.full(images.shape, torch.nan), 3 * random_images(seed=3)):
        images.copy_(new)
        graph.replay()
        counts.append(assert_finds(found, model(new))[0])
    assert counts[:2] == [3, 0]


def test_it_follows_a_model_that_is_moved_alone():
    model, images = tiny_detector("ssd"), random_images()
    static, expected = static_detector(model, SIZE), model(images)
    model.npu()
    assert_finds(static(images.npu()), expected)


@pytest.mark.parametrize("name", ["mask_rcnn", "keypoint_rcnn", "fcos", "ssd"])
def test_autocast_and_half(name):
    model, images = tiny_detector(name), random_images()
    let_few_pass(model, images)
    static, images = static_detector(model.npu(), SIZE), images.npu()
    with torch.autocast("npu", torch.float16):
        assert max(assert_finds(static(images), model(images), tolerance=4e-3)) > 0
    assert max(assert_finds(static.half()(images.half()), model(images.half()), 4e-3)) > 0


@pytest.mark.slow
def test_with_the_patch_alone_mask_rcnn_waits_at_most_45_times_however_much_it_finds(fused):
    waits, images = {}, random_images().npu()
    for limit, threshold in [(LIMIT, 1.0), (2, 0.0), (40, 0.0)]:
        model = tiny_detector("mask_rcnn", strides=(4, 2, 2, 2, 2), box_detections_per_img=limit)
        set_threshold(model.npu(), threshold)
        model(images)
        with ascend_emulator.costs() as used:
            found = model(images)
        waits[sum(len(objects["masks"]) for objects in found)] = used.waits
    assert list(waits) == [0, 4, 80]
    assert waits[0] <= waits[4] == waits[80] <= 45


@pytest.mark.slow
@pytest.mark.machines("a2")
def test_the_example_replays_what_the_model_finds(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["captured_detector.py"])
    runpy.run_path(ROOT / "examples" / "captured_detector.py", run_name="__main__")
    output = capsys.readouterr().out
    replayed, own = re.findall(r"finds (\d+) objects\n((?:  class .*\n){3})", output)
    assert replayed == own
    before, after = map(int, re.findall(r"(\d+) waits", output))
    assert before > 10 and after == 0


@pytest.mark.slow
@pytest.mark.machines("a2")
def test_the_documented_capture_runs():
    exec(*blocks("python", "docs/detectors.md"), names := {})
    assert names["found"]["boxes"].shape == (1, 100, 4)
    assert names["found"]["count"].tolist() == [len(names["boxes"])]
