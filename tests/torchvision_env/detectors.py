"""torchvision's own Faster R-CNN and Mask R-CNN, with and without patch_torchvision."""

import pytest
import torch
from documentation import run_examples
from torchvision.models import detection

import ascend_ops

SMALL = {
    "weights_backbone": None,
    "num_classes": 4,
    "min_size": 96,
    "max_size": 128,
    "rpn_post_nms_top_n_test": 40,
    "box_detections_per_img": 6,
    "box_batch_size_per_image": 16,
}


@pytest.fixture(scope="module", params=["fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"])
def model(request):
    torch.manual_seed(0)
    model = getattr(detection, request.param)(**SMALL)
    # With no trained weights, activations stay in range only if batch norm learns their scale.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.backbone(model.transform([image()])[0].tensors)
    return model


def image():
    return torch.rand(3, 96, 128, generator=torch.Generator().manual_seed(1))


def infer(model):
    with torch.no_grad():
        found = model.eval()([image()])[0]
    assert len(found["boxes"]) == SMALL["box_detections_per_img"]
    return found


def training_step(model):
    masks = torch.zeros(2, 96, 128, dtype=torch.uint8)
    masks[0, 15:50, 15:60] = masks[1, 45:85, 70:110] = 1
    boxes = torch.tensor([[10, 10, 70, 60], [60, 40, 120, 90.0]])
    torch.manual_seed(2)  # proposals are sampled
    losses = model.train()(
        [image()], [{"boxes": boxes, "labels": torch.tensor([1, 3]), "masks": masks}]
    )
    weights = [block[0].weight for block in model.backbone.fpn.layer_blocks[:2]]
    return losses, torch.autograd.grad(sum(losses.values()), weights)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("step", [infer, training_step])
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
    kernels = {"nms", "roi_align", *(["roi_align_backward"] if step is training_step else [])}
    assert {f"ascend_ops_cpu::{name}" for name in kernels} <= {e.name for e in profile.events()}


def test_the_documented_example_runs(tmp_path):
    run_examples("docs/torchvision.md", tmp_path)
