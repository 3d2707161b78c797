"""torchvision's own Faster R-CNN and Mask R-CNN, with and without patch_torchvision."""

import pytest
import torch
from models.rcnn import detect, losses, small_detector
from support.documentation import run_examples

import ascend_ops

SAMPLED = {
    "rpn_post_nms_top_n_train": 2000,
    "rpn_batch_size_per_image": 256,
    "box_batch_size_per_image": 16,
}


@pytest.fixture(scope="module", params=["fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"])
def model(request):
    return small_detector(request.param, **SAMPLED)


def training_step(model):
    torch.manual_seed(2)  # proposals are sampled
    parts = losses(model)
    weights = [block[0].weight for block in model.backbone.fpn.layer_blocks[:2]]
    return parts, torch.autograd.grad(sum(parts.values()), weights)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("step", [detect, training_step])
def test_the_patch_leaves_a_detectors_results_as_they_were(model, step, compiled):
    expected = step(model)
    ascend_ops.patch_torchvision()
    try:
        patched = torch.compile(model, backend="aot_eager") if compiled else model
        if compiled:
            step(patched)  # compiling under the profiler is slow
        with torch.profiler.profile() as profile:
            actual = step(patched)
    finally:
        ascend_ops.unpatch_torchvision()
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    ours = {"ascend_ops_cpu::nms", "ascend_ops::multi_scale_roi_align"}
    ours |= {"ascend_ops::multi_scale_roi_align_backward"} if step is training_step else set()
    assert ours <= {event.name for event in profile.events()}


def test_the_documented_example_runs(tmp_path):
    run_examples("docs/torchvision.md", tmp_path)
