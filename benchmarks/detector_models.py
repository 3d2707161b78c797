"""torchvision's seven detectors, with random weights and a chosen number of detections."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection

MODELS = (
    "fasterrcnn_resnet50_fpn",
    "maskrcnn_resnet50_fpn",
    "keypointrcnn_resnet50_fpn",
    "retinanet_resnet50_fpn",
    "fcos_resnet50_fpn",
    "ssd300_vgg16",
    "ssdlite320_mobilenet_v3_large",
)


def untrained(name: str, images: Tensor, **options: Any) -> Any:
    """Returns the model in eval mode. Batch norm has seen `images`, to keep values in range."""
    torch.manual_seed(0)
    model = getattr(detection, name)(weights=None, weights_backbone=None, **options)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.transform.eval()
    with torch.no_grad():
        # Batch norm needs two values, and the last feature map of SSDlite has one pixel.
        batch = torch.cat([images, images.flip(3)]) if name.startswith("ssdlite") else images
        features = model.backbone(model.transform(batch)[0].tensors)
        if name.startswith("ssdlite"):
            model.head(list(features.values()))
    return model.eval()


def set_threshold(model: Any, threshold: float) -> None:
    getattr(model, "roi_heads", model).score_thresh = threshold


def threshold_for(count: int, scores: Tensor) -> float:
    """Returns a threshold that only the best `count` of these sorted scores exceed."""
    return float(scores[count - 1 : count + 1].mean())
