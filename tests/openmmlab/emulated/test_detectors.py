"""Detectors of MMDetection and MMRotate, from their own configs, on the NPU against the CPU."""

import copy
import json

import numpy as np
import pytest
import torch
from models.training import assert_gradients_are_the_cpus
from openmmlab.packages import config_file
from PIL import Image
from support.documentation import blocks

import ascend_ops
from ascend_ops.testing import recorded_kernels

pytestmark = pytest.mark.slow

MASK_RCNN = "mask_rcnn/mask-rcnn_r50_fpn_1x_coco"
# With the operators that each must reach.
DETECTORS = {
    MASK_RCNN: {"multi_scale_roi_align", "nms"},
    "dino/dino-4scale_r50_8xb2-12e_coco": {"ms_deform_attn", "sigmoid_focal_loss"},
    "dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco": {"deform_conv2d"},
    "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota": {"multi_scale_roi_align", "nms_rotated"},
    "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota": {"box_iou_rotated", "nms_rotated"},
}
SIDE = 96


@pytest.fixture(scope="module")
def small():
    ascend_ops.patch_torchvision()  # MMRotate imports it
    import openmmlab_models

    return openmmlab_models


@pytest.fixture
def random_on_the_host(monkeypatch):
    """So that both devices draw the same boxes, and the same noise for DINO."""
    for name in ("rand_like", "randint_like"):
        draw = getattr(torch, name)
        monkeypatch.setattr(
            torch, name, lambda x, *a, draw=draw, **k: draw(x.cpu(), *a, **k).to(x.device)
        )


@pytest.fixture(scope="module", params=DETECTORS)
def detector(request, small):
    narrower = 1 if "dino" in request.param else 8  # its code assumes 256 channels
    config = small.small_config(config_file(request.param), narrower)
    model = small.build(config)
    with torch.no_grad():  # new layers are often all zero, which ties the scores and moves no tap
        for name, weight in model.named_parameters():
            weight += 0.03 * torch.randn_like(weight)
            if "rtm_reg" in name and "bias" in name:  # or RTMDet's boxes have no area
                weight += 2
    return model, small.batch(config, SIDE), DETECTORS[request.param]


def test_predictions(small, detector):
    model, data, _ = detector
    found = small.predictions(copy.deepcopy(model).to("npu"), data)
    for actual, expected in zip(found, small.predictions(model, data), strict=True):
        actual, expected = actual.pred_instances, expected.pred_instances
        assert len(expected) > 0 and actual.scores.device.type == "npu"
        for name, values in expected.items():
            if name == "masks":
                assert (actual.masks.cpu() != values).float().mean() < 1e-3
            else:
                torch.testing.assert_close(actual[name].cpu(), values, rtol=1e-3, atol=1e-3)


def test_gradients(small, detector, random_on_the_host):
    model, data, _ = detector

    def loss_of(model, device):
        torch.manual_seed(0)
        return small.losses(model, data)["loss"]

    assert_gradients_are_the_cpus(model, loss_of)


def test_our_operators_are_reached(small, detector, device):
    model, data, operators = detector
    model = copy.deepcopy(model).to(device)
    with recorded_kernels() as kernels:
        small.predictions(model, data)
        small.losses(model, data)
    assert operators <= {operator.name for operator, _ in kernels}


def write_dataset(folder, images):
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "person"}]}
    for index in range(images):
        pixels, x = np.zeros((SIDE, SIDE, 3), np.uint8), 10 + 5 * index
        pixels[20:60, x : x + 40] = 255
        Image.fromarray(pixels).save(folder / f"{index}.png")
        coco["images"].append(
            {"id": index, "file_name": f"{index}.png", "height": SIDE, "width": SIDE}
        )
        outline = [x, 20, x + 40, 20, x + 40, 60, x, 60]
        box = {"bbox": [x, 20, 40, 40], "area": 1600, "segmentation": [outline], "iscrowd": 0}
        coco["annotations"].append({"id": index + 1, "image_id": index, "category_id": 1, **box})
    (folder / "coco.json").write_text(json.dumps(coco))


def test_an_epoch_of_the_runner_in_mixed_precision(small, tmp_path):
    from mmengine.hooks import Hook
    from mmengine.runner import Runner

    write_dataset(tmp_path, images=6)
    config = small.small_config(config_file(MASK_RCNN), narrower=8)
    loader = config.train_dataloader
    loader.update(num_workers=0, persistent_workers=False)
    loader.dataset.update(data_root=str(tmp_path), ann_file="coco.json", data_prefix={"img": ""})
    loader.dataset.pipeline[2].scale = SIDE, SIDE
    config.optim_wrapper.update(type="AmpOptimWrapper", loss_scale={"init_scale": 16.0})
    config.optim_wrapper.optimizer.lr = 1e-3
    config.update(work_dir=str(tmp_path), param_scheduler=None, randomness={"seed": 0})
    config.update(val_cfg=None, val_dataloader=None, val_evaluator=None, log_level="ERROR")
    config.train_cfg.max_epochs = 1
    with small.one_block_a_stage():
        runner = Runner.from_cfg(config)
    dtypes = set()
    runner.model.roi_head.bbox_roi_extractor.register_forward_hook(
        lambda _, __, pooled: dtypes.add((pooled.device.type, pooled.dtype))
    )
    (batch, *_), losses = runner.train_dataloader, []

    def measure(runner):
        """Batches differ by more than three steps gain, so both times take the same one."""
        model = runner.model.train()
        torch.manual_seed(0)  # for the samplers of anchors and proposals
        with torch.no_grad(), runner.optim_wrapper.optim_context(model):
            parts = model(**model.data_preprocessor(batch, training=True), mode="loss")
        losses.append(model.parse_losses(parts)[0].item())

    hook = Hook()
    hook.before_train = hook.after_train = measure
    runner.register_hook(hook)
    runner.train()

    assert dtypes == {("npu", torch.float16)}
    assert runner.optim_wrapper.loss_scaler.get_scale() == 16, "the gradients overflowed"
    assert runner.iter == 3 and losses[1] < losses[0]
    assert (tmp_path / "epoch_1.pth").is_file()


def test_the_page_of_docs():
    program, _ = blocks("python", "docs/openmmlab.md")
    exec(program, {})
