"""torchvision's seven detectors with a few thousand weights each, and how to compare with them."""

from collections import OrderedDict

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, fcos, keypoint_rcnn, mask_rcnn
from torchvision.models.detection.ssdlite import SSDLiteHead
from torchvision.ops import MultiScaleRoIAlign

NAMES = "faster_rcnn", "mask_rcnn", "keypoint_rcnn", "retinanet", "fcos", "ssd", "ssdlite"
FAMILIES = (
    "mask_rcnn",
    "keypoint_rcnn",
    "retinanet",
    "fcos",
    "ssd",
)  # which run all that the others do
SIZE = 45, 70  # which every model resizes, and all but the SSDs pad
CHANNELS, CLASSES, LIMIT = 8, 5, 12


class Backbone(nn.Module):
    """Each stride leads from one feature map to the next. A lone map is a plain tensor."""

    out_channels = CHANNELS

    def __init__(self, strides=(4, 2, 2), colours=3):
        super().__init__()
        widths = [colours] + [CHANNELS] * len(strides)
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, CHANNELS, 3, stride, 1), nn.Hardtanh(-3, 3))
            for width, stride in zip(widths, strides, strict=False)
        )

    def forward(self, x):
        maps = OrderedDict()
        for level, stage in enumerate(self.stages):
            maps[str(level)] = x = stage(x)
        return maps if len(maps) > 1 else x


def tiny_detector(name, strides=(4, 2, 2), colours=3, **changes):
    """It has more candidates than each of its limits."""
    torch.manual_seed(0)
    build = _rcnn if name.endswith("rcnn") else _ssd if name.startswith("ssd") else _dense
    model = build(name, Backbone(strides, colours), len(strides), changes)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.1)
    return model.eval()


def _anchors(levels, ratios=(0.5, 1.0, 2.0)):
    sizes = tuple((12 * 2**level,) for level in range(levels))
    return anchor_utils.AnchorGenerator(sizes, (ratios,) * levels)


def _rcnn(name, backbone, levels, changes):
    def pooler(size):
        return MultiScaleRoIAlign(["0", "1", "2"], size, 2, canonical_scale=24, canonical_level=3)

    parts = {
        "min_size": 56,
        "max_size": 96,
        "rpn_anchor_generator": _anchors(levels),
        "rpn_pre_nms_top_n_test": 80,
        "rpn_post_nms_top_n_test": 30,
        "box_roi_pool": pooler(3),
        "box_head": faster_rcnn.TwoMLPHead(CHANNELS * 9, 16),
        "box_predictor": faster_rcnn.FastRCNNPredictor(16, CLASSES),
        "box_detections_per_img": LIMIT,
    }
    if name == "mask_rcnn":
        parts["mask_roi_pool"] = pooler(3)
        parts["mask_head"] = mask_rcnn.MaskRCNNHeads(CHANNELS, [CHANNELS], 1)
        parts["mask_predictor"] = mask_rcnn.MaskRCNNPredictor(CHANNELS, CHANNELS, CLASSES)
        return detection.MaskRCNN(backbone, **parts | changes)
    if name == "keypoint_rcnn":
        parts["keypoint_roi_pool"] = pooler(3)
        parts["keypoint_head"] = keypoint_rcnn.KeypointRCNNHeads(CHANNELS, [CHANNELS])
        parts["keypoint_predictor"] = keypoint_rcnn.KeypointRCNNPredictor(CHANNELS, 3)
        return detection.KeypointRCNN(backbone, **parts | changes)
    return detection.FasterRCNN(backbone, **parts | changes)


def _dense(name, backbone, levels, changes):
    parts = {"min_size": 56, "max_size": 96, "topk_candidates": 30, "detections_per_img": LIMIT}
    if name == "retinanet":
        parts["anchor_generator"] = _anchors(levels)
        return detection.RetinaNet(backbone, CLASSES, **parts | changes)
    parts["anchor_generator"] = _anchors(levels, (1.0,))
    parts["head"] = fcos.FCOSHead(CHANNELS, 1, CLASSES, num_convs=0)
    return detection.FCOS(backbone, CLASSES, **parts | changes)


def _ssd(name, backbone, levels, changes):
    backbone.out_channels = channels = [CHANNELS] * levels
    boxes = anchor_utils.DefaultBoxGenerator([[2]] * levels)
    parts = {"size": (64, 48), "topk_candidates": 4, "detections_per_img": LIMIT}
    if name == "ssdlite":
        parts["head"] = SSDLiteHead(channels, [4] * levels, CLASSES, nn.BatchNorm2d)
    return detection.ssd.SSD(backbone, boxes, num_classes=CLASSES, **parts | changes)


def random_images(count=2, size=SIZE, seed=1, colours=3):
    return torch.rand(count, colours, *size, generator=torch.Generator().manual_seed(seed))


def set_threshold(model, threshold):
    getattr(model, "roi_heads", model).score_thresh = threshold


def let_few_pass(model, images):
    """Sets the threshold at which the first image has three detections."""
    scores = model(images)[0]["scores"]
    set_threshold(model, scores[2:4].mean().item())


def assert_finds(found, expected, tolerance=1e-4):
    """`found` is the static form's result, and `expected` the model's. Gives the counts."""
    assert list(found) == [*expected[0], "count"]
    found = {key: value.detach().cpu() for key, value in found.items()}
    counts = found.pop("count")
    assert counts.dtype is torch.int64
    assert counts.tolist() == [len(objects["boxes"]) for objects in expected]
    for image, (count, objects) in enumerate(zip(counts.tolist(), expected, strict=True)):
        ours = {key: value[image, :count] for key, value in found.items()}
        order = _matching_order(ours, objects)
        close = {"rtol": tolerance, "atol": 10 * tolerance, "check_device": False}
        torch.testing.assert_close(ours["scores"], objects["scores"], **close)
        torch.testing.assert_close({k: v[order] for k, v in ours.items()}, objects, **close)
        for key, value in found.items():
            assert (value[image, count:] == (-1 if key == "labels" else 0)).all(), key
    return counts.tolist()


def _matching_order(ours, theirs):
    """The models leave the order of equal scores open."""

    def rows(objects):
        columns = objects["boxes"], objects["labels"][:, None], objects["scores"][:, None]
        return torch.cat([column.detach().cpu().double() for column in columns], 1)

    if len(ours["boxes"]) == 0:
        return slice(None)
    order = torch.cdist(rows(theirs), rows(ours), p=1).argmin(1)
    return order if len(order.unique()) == len(order) else slice(None)
