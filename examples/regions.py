"""A region classifier made from a pretrained ResNet: one feature map, many windows."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageOps
from torch import Tensor
from transformers import ResNetForImageClassification

import ascend_ops

DEFAULT_MODEL = "microsoft/resnet-50"
STRIDE = 32  # image pixels per cell, that is, per position in a ResNet's last feature map
CELLS = 16  # the photograph is scaled to about this many cells on each side
BINS = 7  # ResNets are trained on 7 x 7 feature maps, so no window is smaller
WINDOW_SIDES = (7, 9, 12, 16)
MIN_PROBABILITY = 0.8


class Region(NamedTuple):
    label: str
    probability: float
    box: list[float]  # x1, y1, x2, y2


class RegionClassifier(torch.nn.Module):
    """Returns ImageNet logits [K, 1000] for an image [1, 3, H, W] and boxes [K, 5] in pixels."""

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL) -> None:
        super().__init__()
        read: Any = ResNetForImageClassification.from_pretrained  # its annotation omits the report
        resnet, report = read(model, output_loading_info=True)
        if missing := report["missing_keys"]:  # otherwise transformers uses random weights
            raise ValueError(f"{model} is not a ResNet classifier: it lacks {min(missing)}")
        self.backbone, self.head = resnet.resnet, resnet.classifier
        self.labels = {i: name.split(",")[0] for i, name in resnet.config.id2label.items()}
        self.pool = ascend_ops.RoIPool(BINS, 1 / STRIDE)
        self.eval()

    def features(self, image: Tensor) -> Tensor:
        return self.backbone(image).last_hidden_state

    def classify(self, pooled: Tensor) -> Tensor:
        return self.head(pooled.mean((2, 3)))

    def forward(self, image: Tensor, boxes: Tensor) -> Tensor:
        return self.classify(self.pool(self.features(image), boxes))


def open_photograph(path: Path | None) -> Image.Image:
    """Returns the image at `path`, upright and in RGB, or scikit-image's astronaut for None."""
    if path is None:
        return Image.fromarray(skimage.data.astronaut())
    with Image.open(path) as file:
        photograph = ImageOps.exif_transpose(file)
    if photograph.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        photograph = Image.fromarray((np.array(photograph) >> 8).astype(np.uint8))
    return photograph.convert("RGB")


def prepare(photograph: Image.Image) -> Tensor:
    """Returns [1, 3, H, W], resized to multiples of STRIDE and normalized as for ImageNet."""
    scale = CELLS / (photograph.width * photograph.height) ** 0.5
    width, height = (
        STRIDE * min(max(round(side * scale), BINS), 2 * CELLS) for side in photograph.size
    )
    pixels = torch.from_numpy(np.array(photograph.resize((width, height)))) / 255
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return ((pixels - mean) / deviation).permute(2, 0, 1)[None]


def windows(image: Tensor) -> Tensor:
    """Returns boxes [K, 5] of several shapes. Each runs from a window's first cell to its last."""

    def spans(pixels: int) -> list[tuple[int, int]]:
        cells = pixels // STRIDE
        sides = sorted({min(side, cells) for side in WINDOW_SIDES})
        return [(start, start + side - 1) for side in sides for start in range(cells - side + 1)]

    rows, columns = spans(image.shape[2]), spans(image.shape[3])
    cells = [(0, x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns]
    return torch.tensor(cells, dtype=torch.float32) * STRIDE


def find_regions(
    logits: Tensor, boxes: Tensor, names: dict[int, str], min_probability: float = MIN_PROBABILITY
) -> list[Region]:
    """Returns the confident windows that overlap no better window with the same label."""
    probabilities, labels = logits.softmax(1).max(1)
    scores, edges = logits.amax(1), _edges(boxes)  # ranks by logit: probabilities tie at 1
    sure = (probabilities >= min_probability).nonzero()[:, 0]
    kept = sure[ascend_ops.batched_nms(edges[sure], scores[sure], labels[sure], iou_threshold=0)]
    return [Region(names[int(labels[i])], float(probabilities[i]), edges[i].tolist()) for i in kept]


def _edges(boxes: Tensor) -> Tensor:
    """Returns the edges of each window in pixels, including its last cell."""
    return boxes[:, 1:] + boxes.new_tensor([0, 0, STRIDE, STRIDE])
