"""torchvision's models and DETR, exported and loaded."""

import io
import math
import re

import onnx
import pytest
import torch
from graphs.helpers import Call, check, check_both_ways, export, onnx_runtime, random_boxes
from support.documentation import ROOT

import ascend_ops

ascend_ops.patch_torchvision()

from models.tiny_detectors import assert_finds  # noqa: E402
from torchvision import models, ops  # noqa: E402

CLOSE = {"rtol": 1e-3, "atol": 1e-3}
MOBILENET_RCNN = models.detection.fasterrcnn_mobilenet_v3_large_320_fpn


def calibrated(model):
    """With no trained weights, activations stay in range only if batch norm learns their scale."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.backbone.train()(torch.randn(8, 3, 96, 96))
    return model.eval()


def traced(model, image, opset):
    file, free = io.BytesIO(), {"image": {2: "height", 3: "width"}}
    options = {"opset_version": opset, "input_names": ["image"], "dynamic_axes": free}
    torch.onnx.export(model, (image,), file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def mobilenet_rcnn(**_):
    return calibrated(
        MOBILENET_RCNN(weights_backbone=None, num_classes=3, box_detections_per_img=4)
    )


@pytest.mark.slow
def test_the_documented_detector_has_the_models_results(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "onnx-export.md").read_text()
    (example,) = re.findall(r"needs torchvision -->\n```python\n(.*?)```", page, re.S)
    monkeypatch.setattr(models.detection, MOBILENET_RCNN.__name__, mobilenet_rcnn)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(example, names := {})

    file, images = onnx.load("detector.onnx"), torch.rand(1, 3, 240, 320)
    found = zip(
        [value.name for value in file.graph.output], onnx_runtime(file)(images), strict=True
    )
    assert assert_finds(dict(found), names["model"](images), tolerance=1e-3) == [4]


@pytest.mark.slow
def test_a_traced_detector_has_the_patched_models_results_at_other_sizes():
    model = mobilenet_rcnn()

    def detect(image):
        return tuple(model(image)[0].values())

    samples = [(torch.rand(1, 3, 200, 150),), (torch.rand(1, 3, 90, 120),)]
    assert len(detect(*samples[0])[0]) == 4
    graph = traced(model, torch.rand(1, 3, 240, 320), 18)
    check_both_ways(detect, graph, samples, rtol=1e-3, atol=1e-2)


@pytest.mark.slow
def test_mask_r_cnn_loads_without_the_loop_that_pastes_masks():
    backbone = models.detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d
    )
    sizes = {"min_size": 64, "rpn_post_nms_top_n_test": 10, "box_detections_per_img": 3}
    model = calibrated(models.detection.MaskRCNN(backbone, num_classes=3, **sizes))
    model.transform.postprocess = lambda found, *sizes: found
    graph, image = traced(model, torch.rand(1, 3, 64, 80), 17), torch.rand(1, 3, 90, 70)
    assert onnx_runtime(graph)(image)[3].shape == (3, 1, 28, 28)
    check(graph, image, **CLOSE)


@pytest.mark.slow
def test_a_segmentation_model_loads():
    model = calibrated(models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None))
    check(traced(model, torch.rand(1, 3, 64, 80), 13), torch.rand(1, 3, 75, 101), **CLOSE)


@pytest.mark.slow
def test_detr_loads():
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(depths=[1] * 4, hidden_sizes=[16] * 4, out_features=["stage4"])
    layers = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 32, "num_queries": 5}
    model = Call(lambda image: model.detr(pixel_values=image, return_dict=False)[:2])
    model.detr = DetrForObjectDetection(DetrConfig(backbone_config=backbone, **layers)).eval()
    check(traced(model, torch.rand(1, 3, 64, 96), 17), torch.rand(1, 3, 130, 100), **CLOSE)


def test_torchvisions_operators_keep_the_patched_answer():
    def function(x, boxes, scores):
        kept = ops.nms(boxes[:, 1:], scores, 0.3)
        return ops.roi_pool(x, boxes, 2, 0.5), ops.roi_align(x, boxes, 2, 0.5, 2), kept

    x, boxes, scores = torch.randn(2, 3, 9, 8), random_boxes(20, 2, 16), torch.rand(20).round()
    x[0, 1, 4, 4] = boxes[3, 2] = math.nan
    check_both_ways(function, export(function, x, boxes, scores), [(x, boxes, scores)])
